"""rankyard rerun."""

from typing import Annotated, Any

import typer

from ..flags import setting_flags as own
from ..flags.dashes import Command, like
from ..flags.job_flags import ProgramFlags
from ..flags.options import LaunchFlags, RunName, StackFlags, SweepFlags


@like("rankyard rerun last -- python3 train.py --lr 3e-4")
def rerun(
    *,
    earlier: RunName,
    command: Command = None,
    task: Annotated[str | None, typer.Option(help=f"{own.TASKS}.")] = None,
    data: own.TrainData = None,
    eval_data: own.EvalData = None,
    model: own.OtherModel = None,
    settings: own.AllFlags,
    retriever: own.Retriever = None,
    teacher: own.Teacher = None,
    model_zoo: own.ModelZoo = None,
    changes: ProgramFlags,
    sweeping: SweepFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Repeat a run from its stored code, inputs and image. It takes the flags of the command that made the run.

    Whatever is left out is as in that run, and so is where it runs.
    """
    from ...bert_jobs.resuming import action_of
    from ...experiments.rerun import rerun_job
    from ...jobs.job import Job
    from ...runs.find import open_run
    from ..flags.sweeps import space_of
    from .launch import launch_and_follow, target_like

    run = open_run(earlier, where.target(how.backend, how.pass_credentials))
    target = target_like(run, where, how)
    options = {"task": task, "data": data, "eval_data": eval_data, "model": model, "model_zoo": model_zoo, **settings}
    options |= {"retriever": retriever, "teacher": teacher}
    changes["command"] = command or None
    variables = changes["environment"] or {}

    def make_job(**values: Any) -> Job:
        if action_of(run):
            return rerun_job(run, target, **changes | options | values)
        texts = {name: str(value) for name, value in values.items()}
        return rerun_job(run, target, **changes | options | {"environment": variables | texts})

    space = space_of(sweeping, options if action_of(run) else None, variables)
    launch_and_follow(make_job, target, how, space=space, sweeping=sweeping)
