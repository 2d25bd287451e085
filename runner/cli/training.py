"""rankyard train, evaluate, predict and prepare."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from . import training_options as own
from .groups import with_groups
from .options import JobFlags, LaunchFlags, RanksPerNode, Resume, StackFlags


def train(
    *,
    task: Annotated[str | None, typer.Option(help="mlm (masked language model) or classify.")] = None,
    data: own.TrainData = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    text: own.TextFlags,
    label_column: own.LabelColumn = None,
    training: own.TrainingFlags,
    mask_probability: own.MaskProbability = None,
    running: own.ModelFlags,
    resume: Resume = None,
    overrides: JobFlags,
    ranks_per_node: RanksPerNode = None,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Train BERT, RoBERTa, DistilBERT or your own model.

    With --resume, every flag that is left out is as in that run, and so is where it runs.
    """
    from ..base.terminal import say
    from ..bert_jobs.jobs import is_training, train_job
    from ..bert_jobs.steps_left import NothingLeft
    from ..runs.find import last_run_with, open_run
    from .launch import give_finished, launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    earlier = None
    if resume == "last":
        earlier = last_run_with("the command `train`", is_training, target)
    elif resume:
        earlier = open_run(resume, target)
    if earlier and not (how.backend or where.stack or where.outputs):
        record = earlier.record
        where = replace(
            where, stack=record.stack, region=where.region or record.region, profile=where.profile or earlier.profile
        )
        target = where.target(record.backend, how.pass_credentials)
    try:
        job = train_job(
            data,
            task=task,
            eval_data=eval_data,
            model=model,
            label_column=label_column,
            mask_probability=mask_probability,
            resume=earlier,
            target=target,
            **asdict(text) | asdict(training) | asdict(running),
        )
    except NothingLeft as finished:  # No failure, so that a script may resume until it succeeds.
        assert earlier
        say(str(finished))
        give_finished(earlier, how)
        return
    launch_and_follow(job.replace(ranks_per_node=ranks_per_node, **asdict(overrides)), target, how, resume=earlier)


def evaluate(
    *,
    model: own.Model,
    data: own.Data,
    task: Annotated[str | None, typer.Option(help="mlm or classify. Default: the model's own.")] = None,
    text: own.TextFlags,
    label_column: own.LabelColumn = None,
    mask_probability: own.MaskProbability = None,
    running: own.ModelFlags,
    overrides: JobFlags,
    ranks_per_node: RanksPerNode = None,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Measure a model's loss and accuracy, into the run's summary.json."""
    from ..bert_jobs.jobs import evaluate_job
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    job = evaluate_job(
        data,
        model=model,
        task=task,
        label_column=label_column,
        mask_probability=mask_probability,
        target=target,
        **asdict(text) | asdict(running),
    )
    launch_and_follow(job.replace(ranks_per_node=ranks_per_node, **asdict(overrides)), target, how)


def predict(
    *,
    model: own.Model,
    data: own.Data,
    text: own.TextFlags,
    running: own.ModelFlags,
    overrides: JobFlags,
    ranks_per_node: RanksPerNode = None,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Label each row, or fill in its mask, into the run's predictions.jsonl."""
    from ..bert_jobs.jobs import predict_job
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    job = predict_job(data, model=model, target=target, **asdict(text) | asdict(running))
    launch_and_follow(job.replace(ranks_per_node=ranks_per_node, **asdict(overrides)), target, how)


def prepare(
    *,
    data: own.Data,
    task: Annotated[
        str | None, typer.Option(help="What the data is for: mlm, classify or predict. Default: the model's own.")
    ] = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    text: own.TextFlags,
    label_column: own.LabelColumn = None,
    overrides: JobFlags,
    how: LaunchFlags,
    where: StackFlags,
) -> None:
    """Tokenise data once, into a cache that later runs use."""
    from ..bert_jobs.jobs import prepare_job
    from .launch import launch_and_follow

    target = where.target(how.backend, how.pass_credentials)
    job = prepare_job(
        data, task=task, eval_data=eval_data, model=model, label_column=label_column, target=target, **asdict(text)
    )
    launch_and_follow(job.replace(**asdict(overrides)), target, how)


def register(app: typer.Typer) -> None:
    for command in (train, evaluate, predict, prepare):
        app.command()(with_groups(command))
