"""rankyard train, evaluate, predict, mine and prepare."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..flags import setting_flags as own
from ..flags.job_flags import BuiltInFlags, OneRankFlags
from ..flags.options import JobFile, LaunchFlags, Resume, StackFlags, SweepFlags

if TYPE_CHECKING:
    from ...jobs.job import Job
    from ...runs.run import Run
    from ...target import Target


def _changed(job: "Job", file: Path | None, changes: dict[str, Any]) -> "Job":
    """The built-in job with a job file's settings, and then the flags'."""
    from ...contract.text import some_of
    from ...errors import RankyardError
    from ...jobs.job import FLAGS
    from ...jobs.jobfile import read_settings

    settings = read_settings(file, whole=False) if file else {}
    if own := [key for key in settings if key == "command" or (key in FLAGS and FLAGS[key].of_program)]:
        raise RankyardError(f"{file} has {some_of(own)}, which a built-in job sets itself. Remove that from the file.")
    if file and "requirements" in settings:
        settings["requirements"] = str(file.parent / settings["requirements"])
    return job.changed(**settings).changed(**changes)


def _to_resume(action: str, name: str | None, where: StackFlags, how: LaunchFlags) -> "tuple[Run | None, Target]":
    """The run that --resume names, and where the job runs."""
    from ...bert_jobs.resuming import action_of, is_training
    from ...runs.find import last_run_with, open_run
    from .launch import target_like

    def is_of_action(run: "Run") -> bool:
        return is_training(run) if action == "train" else action_of(run) == action

    target = where.target(how.backend, how.pass_credentials)
    if not name:
        return None, target
    run = last_run_with(f"the command `{action}`", is_of_action, target) if name == "last" else open_run(name, target)
    return run, target_like(run, where, how)


def train(
    *,
    task: Annotated[str | None, typer.Option(help=f"{own.TASKS}.")] = None,
    data: own.TrainData = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    settings: own.TrainFlags,
    retriever: own.Retriever = None,
    model_zoo: own.ModelZoo = None,
    resume: Resume = None,
    file: JobFile = None,
    changes: BuiltInFlags,
    sweeping: SweepFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Train BERT, ModernBERT, RoBERTa, DistilBERT or your own model.

    \b
    rankyard train --task classify --data reviews.csv --eval-split 0.1
    rankyard train --task mlm --data texts/ --stack dev --nodes 2 --output trained

    With --resume, every flag that is left out is as in that run, and so is where it runs.
    """
    from ...base.terminal import say
    from ...bert_jobs.jobs import train_job
    from ...bert_jobs.resuming import NothingLeft
    from ...jobs.job import Job
    from ..flags.sweeps import space_of
    from .launch import give_finished, launch_and_follow

    earlier, target = _to_resume("train", resume, where, how)
    options: dict[str, Any] = {"task": task, "data": data, "eval_data": eval_data, "model": model}
    options |= {"model_zoo": model_zoo, "retriever": retriever, **settings}

    def make_job(**values: Any) -> Job:
        job = train_job(resume=earlier, target=target, read_data=how.dry_run, **options | values)
        return _changed(job, file, changes)

    space = space_of(sweeping, options)
    try:
        launch_and_follow(make_job, target, how, resume=earlier, space=space, sweeping=sweeping)
    except NothingLeft as finished:  # No failure, so that a script may resume until it succeeds.
        assert earlier
        if space:
            raise
        say(str(finished))
        give_finished(earlier, how)


def evaluate(
    *,
    model: own.OtherModel = None,
    data: own.TrainData = None,
    task: Annotated[str | None, typer.Option(help=f"{own.TASKS}. Default: the model's own.")] = None,
    settings: own.EvaluateFlags,
    retriever: own.Retriever = None,
    model_zoo: own.ModelZoo = None,
    file: JobFile = None,
    changes: BuiltInFlags,
    sweeping: SweepFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Measure a model by its task's metrics. They go into the run's summary.json."""
    from ...bert_jobs.jobs import evaluate_job
    from ...jobs.job import Job
    from ..flags.sweeps import space_of
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    options: dict[str, Any] = {"task": task, "data": data, "model": model, "model_zoo": model_zoo, **settings}
    options["retriever"] = retriever
    space = space_of(sweeping, options)
    for name in ("model", "data"):
        if options[name] is None and name not in space:
            raise typer.BadParameter("it is missing. Give it, or sweep it.", param_hint=f"--{name}")

    def make_job(**values: Any) -> Job:
        job = evaluate_job(target=target, read_data=how.dry_run, **options | values)
        return _changed(job, file, changes)

    launch_and_follow(make_job, target, how, space=space, sweeping=sweeping)


def predict(
    *,
    model: own.OtherModel = None,
    data: own.TrainData = None,
    task: Annotated[
        str | None, typer.Option(help="embed gives the vectors of any encoder. Default: the model's own task.")
    ] = None,
    settings: own.PredictFlags,
    model_zoo: own.ModelZoo = None,
    resume: Resume = None,
    file: JobFile = None,
    changes: BuiltInFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Answer each row. The answers go into the run's predictions.jsonl, .csv or predictions/*.parquet."""
    from ...base.terminal import say
    from ...bert_jobs.jobs import predict_job
    from ...bert_jobs.resuming import NothingLeft
    from .launch import give_finished, launch_and_follow

    if str(how.output).lower().endswith((".csv", ".xlsx", ".jsonl")):
        advice = "" if settings["format"] else " For a spreadsheet, give --format csv."
        say(
            f"warning: --output names a folder, so the answers go to "
            f"{how.output}/predictions.{settings['format'] or 'jsonl'}.{advice}"
        )
    earlier, target = _to_resume("predict", resume, where, how)
    options: dict[str, Any] = {"model": model, "model_zoo": model_zoo, "task": task, **settings}
    try:
        job = predict_job(data, resume=earlier, target=target, read_data=how.dry_run, **options)
    except NothingLeft as finished:
        assert earlier
        say(str(finished))
        give_finished(earlier, how)
    else:
        launch_and_follow(_changed(job, file, changes), target, how, resume=earlier)


def mine(
    *,
    model: own.Model,
    data: own.Data,
    settings: own.MineFlags,
    teacher: own.Teacher = None,
    file: JobFile = None,
    changes: BuiltInFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Find hard negatives for queries. They go into the run's negatives.jsonl, which `train` reads as it is."""
    from ...bert_jobs.jobs import mine_job
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    job = mine_job(data, model=model, teacher=teacher, target=target, read_data=how.dry_run, **settings)
    launch_and_follow(_changed(job, file, changes), target, how)


def prepare(
    *,
    data: own.Data,
    task: Annotated[
        str | None,
        typer.Option(help="What the data is for: one of train's tasks, or predict. Default: the model's own."),
    ] = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    settings: own.PrepareFlags,
    predict_task: Annotated[str | None, typer.Option(help="Prepare for `predict` with this --task.")] = None,
    file: JobFile = None,
    changes: OneRankFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Tokenise data once, into a cache that later runs use."""
    from ...bert_jobs.jobs import prepare_job
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    job = prepare_job(
        data,
        task=task,
        eval_data=eval_data,
        model=model,
        predict_task=predict_task,
        target=target,
        read_data=how.dry_run,
        **settings,
    )
    launch_and_follow(_changed(job, file, changes), target, how)
