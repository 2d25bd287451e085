"""The built-in jobs: from options to a Job whose command is rankyard.runner.bert."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

from ..backends import backend_named
from ..backends.batch.uploaded import UploadedInput
from ..base.terminal import say
from ..bert.model_files import (
    NOTES_KEY,
    is_classifier,
    label_names,
    longest_input,
    require_length,
    tokenizer_fingerprint,
)
from ..bert.settings import Settings, flag
from ..errors import RankyardError, missing_extra
from ..jobs.job import BuiltInJob
from ..runs.run import Run
from ..target import Target
from .data_check import check_data, data_files
from .data_digest import data_digest, listing_digest
from .earlier_inputs import EarlierInputs
from .models import DEFAULT_MODEL, StoredModel, resolve_model
from .options import DataOptions, ModelOptions, TrainOptions
from .steps_left import require_steps_left

AnyPath = str | Path
_PROGRAM = ["python3", "-m", "rankyard.runner.bert"]
_TIED_TO_A_BACKEND = ("pool", "image", "resources", "ranks_per_node", "max_cost")


def train_job(
    data: AnyPath | None = None,
    *,
    eval_data: AnyPath | None = None,
    model: AnyPath | None = None,
    model_zoo: AnyPath | None = None,
    resume: Run | None = None,
    target: Target | None = None,
    **options: Unpack[TrainOptions],
) -> BuiltInJob:
    """Make a job that trains a model.

    Args:
        data: A file, folder, glob or s3:// address.
        eval_data: Data to evaluate on, in the same forms.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix. Default: google-bert/bert-base-uncased.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        resume: A training run to continue. Whatever is left out is as in that run. Give `submit` the same one.
        target: Where the job will run, and where a `model` that names a run is looked for.
        **options: The flags of `rankyard train`, like task="mlm". None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
            With `resume`, also if the data has changed or no step is left.
    """
    target, given = target or Target(), _given(options)
    earlier = None
    if resume:
        before = _settings_of(resume)
        given = _resumed_settings(resume, before, given)
        require_steps_left(resume, before, Settings(**given), new_inputs=_names_other_data(resume, data, eval_data))
        earlier = EarlierInputs(resume, target)
        data = data or earlier.place("data")
        eval_data = eval_data or earlier.place("eval_data")
        model = model or earlier.place("model")
        model_zoo = model_zoo or earlier.model_zoo()
    if given.get("task") not in ("mlm", "classify"):
        raise RankyardError(f"--task is {given.get('task', 'missing')}, but it must be mlm or classify.")
    if not data:
        raise RankyardError("--data is missing. Give a file, a folder, a glob or an s3:// address.")
    if "eval_every" in given and not eval_data:
        raise RankyardError("--eval-every needs something to evaluate. Add --eval-data.")
    inputs = {"data": data, "eval_data": eval_data}
    uploaded = earlier.uploaded if earlier else {}
    job = _job("train", inputs, model or DEFAULT_MODEL, model_zoo, given, target, uploaded)
    digest = listing_digest(uploaded["data"].listing) if "data" in uploaded else data_digest(str(data), target)
    job = job.replace(digests={"data": digest} if digest else None)
    if not (resume and earlier):
        return job
    earlier.require_same_data(str(data), digest)
    return job.replace(**_carried_over(resume, target))


def evaluate_job(
    data: AnyPath,
    *,
    model: AnyPath,
    model_zoo: AnyPath | None = None,
    target: Target | None = None,
    **options: Unpack[ModelOptions],
) -> BuiltInJob:
    """Make a job that measures a model's loss and accuracy, into the run's summary.json.

    Args:
        data: A file, folder, glob or s3:// address.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix. It decides the default task.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        target: Where the job will run, and where a `model` that names a run is looked for.
        **options: The flags of `rankyard evaluate`, like batch_size=64. None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    if options.get("task") not in (None, "mlm", "classify"):
        raise RankyardError(f"--task is {options['task']}, but it must be mlm or classify.")
    return _job("evaluate", {"data": data}, model, model_zoo, _given(options), target or Target())


def predict_job(
    data: AnyPath,
    *,
    model: AnyPath,
    model_zoo: AnyPath | None = None,
    target: Target | None = None,
    **options: Unpack[ModelOptions],
) -> BuiltInJob:
    """Make a job that labels each row, or fills in its mask, into the run's predictions.jsonl.

    Args:
        data: A file, folder, glob or s3:// address.
        model: A hub name, a folder, a run, a checkpoint or an s3:// prefix.
        model_zoo: The folder of code that defines a model of your own, named by `model_def`.
        target: Where the job will run, and where a `model` that names a run is looked for.
        **options: The flags of `rankyard predict`, like batch_size=64. None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    given = _given(options) | {"task": "predict"}
    return _job("predict", {"data": data}, model, model_zoo, given, target or Target())


def prepare_job(
    data: AnyPath,
    *,
    eval_data: AnyPath | None = None,
    model: AnyPath | None = None,
    target: Target | None = None,
    **options: Unpack[DataOptions],
) -> BuiltInJob:
    """Make a job that tokenises data once, into a cache that later jobs use.

    Args:
        data: A file, folder, glob or s3:// address.
        eval_data: More data to prepare, in the same forms.
        model: The model whose tokenizer is used. Default: google-bert/bert-base-uncased.
        target: Where the job will run, and where a `model` that names a run is looked for.
        **options: The flags of `rankyard prepare`, like task="mlm". None leaves the default.

    Returns:
        The job. Set its nodes, pool and limits with `replace`, then `submit` it.

    Raises:
        RankyardError: An option is not valid, the model cannot be found or used, or local data for a stack is bad.
    """
    inputs = {"data": data, "eval_data": eval_data}
    return _job("prepare", inputs, model or DEFAULT_MODEL, None, _given(options), target or Target())


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def is_training(run: Run) -> bool:
    return bool(run.record.job.get("command", [])[:4] == [*_PROGRAM, "train"])


def _settings_of(run: Run) -> Settings:
    if not is_training(run):
        raise RankyardError(f"Run {run.id} is not one of `rankyard train`. Resume it with: rankyard run --resume")
    return Settings.parse(run.record.job["command"][4:])


def _names_other_data(run: Run, data: AnyPath | None, eval_data: AnyPath | None) -> bool:
    before = run.record.job["inputs"]
    given = _given({"data": data, "eval_data": eval_data})
    return any(before.get(role) not in (str(place), os.path.abspath(place)) for role, place in given.items())


def _carried_over(run: Run, target: Target) -> dict[str, Any]:
    """The earlier job's nodes, limits and so on."""
    own = {"command", "inputs", "source", "prepared", "prepare_command"}
    values = {key: value for key, value in run.record.job.items() if key not in own}
    if run.record.backend != target.backend:
        tied = {key: values.pop(key, None) for key in _TIED_TO_A_BACKEND}
        tied["resources"] = _given(tied["resources"] or {})
        if dropped := [flag(key) for key, value in tied.items() if value]:
            say(f"Run {run.id} was on another backend, so these are not carried over: {', '.join(dropped)}.")
    return values


def _resumed_settings(run: Run, before: Settings, given: dict[str, Any]) -> dict[str, Any]:
    earlier = asdict(before)
    for name in ("task", "model_def"):
        if given.get(name, earlier[name]) != earlier[name]:
            raise RankyardError(
                f"{flag(name)} is {given[name]}, but run {run.id} had {earlier[name] or 'none'}. "
                f"To start new training from its weights, use --model {run.id} instead of --resume."
            )
    if given.keys() & {"max_steps", "epochs"}:
        earlier["max_steps"] = earlier["epochs"] = None
    return _given(earlier) | given


def _job(
    action: str,
    data: Mapping[str, AnyPath | None],
    name: AnyPath,
    zoo: AnyPath | None,
    given: dict[str, Any],
    target: Target,
    uploaded: Mapping[str, UploadedInput] | None = None,
) -> BuiltInJob:
    uploaded = uploaded or {}
    settings = Settings(**given)  # Refuses bad values before anything is downloaded.
    backend = backend_named(target.backend)
    if not backend.uses_image and not all(map(find_spec, ("torch", "transformers", "pyarrow"))):
        raise missing_extra("bert", f"Running `rankyard {action}` on this machine")
    needs_weights = action != "prepare" and not settings.from_scratch and not settings.model_def
    if "model" in uploaded:
        model = StoredModel(str(name), uploaded["model"])
    else:
        model = resolve_model(name, target, weights=needs_weights)
    settings = _with_models_defaults(settings, given, model)
    if action != "prepare":
        _require_usable(model, str(name), settings, zoo)
    preparation = settings.preparation(tokenizer_fingerprint(model.store.read))
    inputs = {role: str(place) for role, place in data.items() if place is not None}
    if backend.on_stack:
        labels = label_names(model.config) if is_classifier(model.config) else []
        places = {role: uploaded[role].address if role in uploaded else place for role, place in inputs.items()}
        check_data(places, settings, labels, trains=action in ("train", "prepare"))
    else:
        for role, place in inputs.items():
            if not place.startswith("s3://"):
                data_files(role, place)
    # The zoo travels as the job's source, which leaves out what .gitignore names, and .env files.
    job = BuiltInJob(command=[*_PROGRAM, action, *settings.arguments()], source=Path(zoo) if zoo else None)
    all_inputs = inputs | {"model": model.location}
    return job.replace(
        name=settings.task if action == "train" else action,
        inputs=all_inputs,
        uploaded={(role, all_inputs[role]): stored.address for role, stored in uploaded.items()},
        ranks_per_node=1 if action == "prepare" else None,
        prepared=dict.fromkeys(inputs, preparation),
        only_prepares=action == "prepare",
        prepare_command=_prepare_command(inputs, str(name), settings, target),
    )


def _with_models_defaults(settings: Settings, given: Mapping[str, Any], model: StoredModel) -> Settings:
    notes = model.config.get(NOTES_KEY, {})
    usual_length = min(Settings.max_length, longest_input(model.config) or Settings.max_length)
    return replace(
        settings,
        task=given.get("task") or ("classify" if is_classifier(model.config) else "mlm"),
        max_length=given.get("max_length") or notes.get("max_length") or usual_length,
        model_def=settings.model_def or notes.get("model_def"),
    )


def _require_usable(model: StoredModel, name: str, settings: Settings, zoo: AnyPath | None) -> None:
    if settings.model_def:
        if not zoo:
            raise RankyardError(f"The model is defined by {settings.model_def}. Give its folder as --model-zoo.")
        module = Path(zoo, *settings.model_def.split(".")[:-1])
        if not (module.with_suffix(".py").is_file() or (module / "__init__.py").is_file()):
            raise RankyardError(f"--model-def is {settings.model_def}, but there is no {module}.py. Check both flags.")
        return
    if zoo:
        raise RankyardError("--model-zoo needs the function that makes the model. Add --model-def, like a.b.f.")
    if not model.config:
        raise RankyardError(f"--model is {name}, but that has no config.json. Give a folder from save_pretrained.")
    if not settings.from_scratch and not model.has_weights:
        raise RankyardError(f"--model is {name}, but that has no weights. To train new ones, use --from-scratch.")
    require_length(model.config, settings.max_length)


def _prepare_command(inputs: Mapping[str, str], model: str, settings: Settings, target: Target) -> str:
    """The command that fills the cache which this job reads."""
    flags: dict[str, Any] = {"task": settings.task, **inputs, "model": model}
    flags |= {name: getattr(settings, name) for name in ("text_column", "pair_column", "label_column")}
    flags["max_length"] = None if settings.task == "mlm" else settings.max_length
    flags |= {"stack": target.stack, "profile": target.profile, "region": target.region}
    flags["outputs"] = target.outputs if isinstance(target.outputs, str | Path) else None
    words = [word for name, value in _given(flags).items() for word in (flag(name), str(value))]
    return shlex.join(["rankyard", "prepare", *words])
