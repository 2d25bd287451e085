"""The built-in jobs: from options to a Job whose command is rankyard.runner.bert."""

from typing import Any

from ..bert.input_names import Places
from ..bert.settings import Settings, flag
from ..errors import RankyardError
from ..jobs.job import BuiltInJob
from ..runs.run import Run
from ..runs.stored_inputs import StoredInputs
from ..target import Target
from .building import AnyPath, build_job
from .models import DEFAULT_MODEL
from .options import as_settings, require_task
from .resuming import (
    carried_over,
    names_other_data,
    options_to_predict_on,
    position_of,
    require_same_data,
    resumed_options,
    settings_to_resume,
    stored_places,
)
from .steps_left import require_steps_left


def train_job(
    data: Places | None = None,
    *,
    eval_data: Places | None = None,
    model: AnyPath | None = None,
    retriever: AnyPath | None = None,
    model_zoo: AnyPath | None = None,
    resume: Run | None = None,
    target: Target | None = None,
    read_data: bool = False,
    **options: Any,
) -> BuiltInJob:
    """Make a job that trains a model.

    Args:
        data: A file, folder, glob or s3:// address, or a list of them.
        eval_data: Data to evaluate on, in the same forms.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix. Default: google-bert/bert-base-uncased.
        retriever: To evaluate a reranker: the embedder that finds its candidates.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        resume: A training run to continue. Whatever is left out is as in that run. Give `submit` the same one.
        target: Where the job will run, and where a `model` that names a run is looked for.
        read_data: Read the data now, and describe it in the job's `data_read`. Local data for a stack always is.
        **options: The flags of `rankyard train`, like task="mlm". None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
            With `resume`, also if the data has changed or no step is left.
    """
    target, given = target or Target(), as_settings("train", options)
    earlier = source = None
    if resume:
        before = settings_to_resume(resume)
        position = position_of(resume)
        given = resumed_options(resume, before, given, position)
        new_inputs = names_other_data(resume, {"data": data, "eval_data": eval_data})
        require_steps_left(resume, before, Settings(**given), position, new_inputs=new_inputs)
        earlier = StoredInputs(resume, target, flag)
        data = data or stored_places(resume, earlier, "data")
        eval_data = eval_data or stored_places(resume, earlier, "eval_data")
        model, retriever = model or earlier.place("model"), retriever or earlier.place("retriever")
        source = model_zoo or earlier.source("--model-zoo" if before.model_def else "--requirements")
        model_zoo = source if before.model_def else model_zoo
    require_task(given.get("task"))
    if not data:
        raise RankyardError("--data is missing. Give a file, a folder, a glob or an s3:// address.")
    inputs, model = {"data": data, "eval_data": eval_data, "retriever": retriever}, model or DEFAULT_MODEL
    uploaded = earlier.uploaded if earlier else {}
    job = build_job(
        "train",
        inputs,
        model,
        model_zoo,
        given,
        target,
        read_data=read_data,
        uploaded=uploaded,
        is_resumed=bool(resume),
    )
    if not (resume and earlier):
        return job
    require_same_data(resume, earlier, job, position)
    return job.replace(source=source, **carried_over(resume, target))


def evaluate_job(
    data: Places,
    *,
    model: AnyPath,
    retriever: AnyPath | None = None,
    model_zoo: AnyPath | None = None,
    target: Target | None = None,
    read_data: bool = False,
    **options: Any,
) -> BuiltInJob:
    """Make a job that measures a model by its task's metrics, into the run's summary.json.

    Args:
        data: A file, folder, glob or s3:// address, or a list of them.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix. It decides the default task.
        retriever: For a reranker: the embedder that finds its candidates.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        target: Where the job will run, and where a `model` that names a run is looked for.
        read_data: Read the data now, and describe it in the job's `data_read`. Local data for a stack always is.
        **options: The flags of `rankyard evaluate`, like batch_size=64. None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    given, inputs = as_settings("evaluate", options), {"data": data, "retriever": retriever}
    return build_job("evaluate", inputs, model, model_zoo, given, target or Target(), read_data=read_data)


def predict_job(
    data: Places | None = None,
    *,
    model: AnyPath | None = None,
    model_zoo: AnyPath | None = None,
    resume: Run | None = None,
    target: Target | None = None,
    read_data: bool = False,
    **options: Any,
) -> BuiltInJob:
    """Make a job that answers each row, into the run's predictions.jsonl, .csv or predictions/.

    Args:
        data: A file, folder, glob or s3:// address, or a list of them.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        resume: A run to continue. Whatever is left out is as in that run. Give `submit` the same one.
        target: Where the job will run, and where a `model` that names a run is looked for.
        read_data: Read the data now, and describe it in the job's `data_read`. Local data for a stack always is.
        **options: The flags of `rankyard predict`, like as_="query" for --as. None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    target, given = target or Target(), as_settings("predict", options)
    if not resume:
        if not data or not model:
            raise RankyardError(f"{'--model' if data else '--data'} is missing. Give it, or --resume a run.")
        return build_job("predict", {"data": data}, model, model_zoo, given, target, read_data=read_data)
    given, earlier = options_to_predict_on(resume, given), StoredInputs(resume, target, flag)
    inputs, model = {"data": data or stored_places(resume, earlier, "data")}, model or str(earlier.place("model"))
    source = model_zoo or earlier.source("--model-zoo" if "model_def" in given else "--requirements")
    zoo, kept = source if "model_def" in given else None, earlier.uploaded
    job = build_job("predict", inputs, model, zoo, given, target, read_data=read_data, uploaded=kept, is_resumed=True)
    return job.replace(source=source, **carried_over(resume, target))


def mine_job(
    data: Places,
    *,
    model: AnyPath,
    teacher: AnyPath | None = None,
    target: Target | None = None,
    read_data: bool = False,
    **options: Any,
) -> BuiltInJob:
    """Make a job that finds hard negatives for each query, into the run's negatives.jsonl.

    Args:
        data: A BEIR folder, or files of queries and their answers.
        model: The embedder that searches: a hub name, a folder, a run, a checkpoint or an s3:// prefix.
        teacher: A reranker, whose score for each document is then written too.
        target: Where the job will run, and where a `model` that names a run is looked for.
        read_data: Read the data now, and describe it in the job's `data_read`. Local data for a stack always is.
        **options: The flags of `rankyard mine`, like negatives=10. None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, a model cannot be found or used, or local data for a stack is bad.
    """
    given, inputs = as_settings("mine", options), {"data": data, "teacher": teacher}
    return build_job("mine", inputs, model, None, given, target or Target(), read_data=read_data)


def prepare_job(
    data: Places,
    *,
    eval_data: Places | None = None,
    model: AnyPath | None = None,
    target: Target | None = None,
    read_data: bool = False,
    **options: Any,
) -> BuiltInJob:
    """Make a job that tokenises data once, into a cache that later jobs use.

    Args:
        data: A file, folder, glob or s3:// address, or a list of them.
        eval_data: More data to prepare, in the same forms.
        model: The model whose tokenizer is used. Default: google-bert/bert-base-uncased.
        target: Where the job will run, and where a `model` that names a run is looked for.
        read_data: Read the data now, and describe it in the job's `data_read`. Local data for a stack always is.
        **options: The flags of `rankyard prepare`, like task="mlm". None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    inputs = {"data": data, "eval_data": eval_data}
    model, given = model or DEFAULT_MODEL, as_settings("prepare", options)
    return build_job("prepare", inputs, model, None, given, target or Target(), read_data=read_data)
