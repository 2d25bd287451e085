"""From an action, its inputs and its options to the job: finds the model, fills in defaults, and checks the data."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..backends import backend_named
from ..backends.batch.planning.uploaded import UploadedInput
from ..base.memo import once
from ..base.terminal import say
from ..bert.input_names import MODELS, Places, as_inputs, names_of, role_of
from ..bert.model_defaults import FROM_THE_MODEL, usual_split, with_models_defaults
from ..bert.model_files import require_known_head, require_length, require_understood, task_of, tokenizer_fingerprint
from ..bert.sentence_files import read_pooling
from ..bert.settings import PROGRAM, READING, Settings, flag
from ..bert.tasks import HEADS
from ..contract.run.layout import PARQUET_SHARDS, TEXT_SHARDS
from ..errors import RankyardError, missing_extra
from ..jobs.job import BuiltInJob
from ..target import Target
from .check_notes import settings_to_check
from .data_check import check_data, data_files
from .data_digest import data_digest, listing_digest
from .models import StoredModel, name_of, resolve_model
from .options import as_words, refuse_unused, require_one_evaluation

AnyPath = str | Path


def build_job(
    action: str,
    data: Mapping[str, Places | None],
    name: AnyPath,
    zoo: AnyPath | None,
    given: dict[str, Any],
    target: Target,
    *,
    read_data: bool,
    uploaded: Mapping[str, UploadedInput] | None = None,
    is_resumed: bool = False,
) -> BuiltInJob:
    """`uploaded` are those of an earlier run's inputs that are in the bucket already."""
    uploaded, inputs = uploaded or {}, as_inputs(data)
    helpers = {role: _other_model(role, inputs.pop(role), uploaded, target) for role in MODELS if role in inputs}
    given = given | {"has_retriever": "retriever" in helpers}
    if action == "train":
        require_one_evaluation(given, "eval_data" in inputs)
        if given.get("precision") == "int8":
            raise RankyardError("--precision int8 does not train. Give it to `evaluate`, `predict` or `serve`.")
    settings = Settings(**given)  # Refuses bad values before anything is downloaded.
    backend = backend_named(target.backend)
    require_trainer(action, target)
    places = {role: place for role, place in inputs.items() if role not in uploaded}
    for role, place in places.items():
        if not place.startswith("s3://"):
            data_files(role_of(role), place)  # Refuses a mistyped path before the model is downloaded.
    needs_weights = action != "prepare" and not settings.from_scratch and not settings.model_def
    if "model" in uploaded:
        model = StoredModel(str(name), uploaded["model"])
    else:
        model = resolve_model(name, target, weights=needs_weights, may_wait=True)
    is_unknown = bool(model.awaited and not model.config)
    if is_unknown and "task" not in given:
        raise RankyardError(f"--task is missing, and the model that {name} is to write cannot tell it yet. Give it.")
    if not is_resumed:
        settings = with_models_defaults(action, settings, given, model.read)
    refuse_unused(given, settings.rows_task)
    if settings.has_retriever and settings.task != "rerank":
        raise RankyardError(f"--retriever is for rerank, but the task is {settings.task}. Leave it out.")
    if action != "prepare" and not is_unknown:
        _require_usable(action, model, str(name), settings, zoo)
    fingerprint = "" if is_unknown else tokenizer_fingerprint(model.read)
    data_read = {}
    if (backend.is_billed or read_data) and not is_unknown:
        unread = {role_of(name) for name in uploaded}
        places = {name: place for name, place in places.items() if role_of(name) not in unread}
        data_read = _checked(action, places, settings, model, fingerprint, target if read_data else None)
    prepare_command = _prepare_command(inputs, str(name), settings, target)
    if model.awaited and not model.is_foreseen:
        undecided = [each for each in FROM_THE_MODEL if each not in given]
        settings = replace(settings, model_awaited=model.awaited.id, model_decides=undecided)
    if action == "train" and not settings.model_name:
        settings = replace(settings, model_name=name_of(model.location))
    # The zoo travels as the job's source, which leaves out what .gitignore names, and .env files.
    job = BuiltInJob(command=[*PROGRAM, action, *settings.arguments()], source=Path(zoo) if zoo else None)
    models = {"model": model} | helpers
    all_inputs = inputs | {role: each.location for role, each in models.items()}
    return job.replace(
        name=settings.task if action == "train" else action,
        inputs=all_inputs,
        uploaded={(role, all_inputs[role]): stored.address for role, stored in uploaded.items()},
        awaits=[each.awaited.location for each in models.values() if each.awaited],
        restore="all" if action == "predict" else job.restore,
        restored_on={PARQUET_SHARDS: 0, TEXT_SHARDS: 1} if action == "predict" else {},
        ranks_per_node=1 if action == "prepare" else None,
        prepared={role: settings.for_input(role).recipe(fingerprint) for role in inputs},
        needs_cpu=settings.precision == "int8",
        only_prepares=action == "prepare",
        prepare_command=prepare_command,
        data_read=data_read,
        batch_shape=(settings.batch_size, settings.max_length) if action == "train" else None,
        digests=_digests(inputs, uploaded, target) if action == "train" else {},
    )


def _other_model(role: str, name: str, uploaded: Mapping[str, UploadedInput], target: Target) -> StoredModel:
    """The retriever, which is an embedder, or the teacher, which is a reranker."""
    model = StoredModel(name, uploaded[role]) if role in uploaded else resolve_model(name, target, may_wait=True)
    if model.awaited:
        return model
    require_understood(model.read)
    is_reranker = task_of(model.read) in ("rerank", "regress")
    if not model.config or not model.has_weights or is_reranker != (role == "teacher"):
        kind = "a reranker, such as cross-encoder/ms-marco-MiniLM-L6-v2" if role == "teacher" else "an embedder"
        raise RankyardError(f"{flag(role)} is {name}, but it must be {kind}.")
    (require_known_head if is_reranker else read_pooling)(model.read)
    return model


def _checked(
    action: str,
    places: dict[str, str],
    settings: Settings,
    model: StoredModel,
    fingerprint: str,
    fetch_with: Target | None,
) -> dict[str, Any]:
    def check() -> dict[str, Any]:
        try:
            return check_data(action, places, settings, model.read, fetch_with=fetch_with)
        except RankyardError as error:
            if model.is_foreseen:
                raise
            say(f"warning: Unless its model remembers columns that settle this, the run will fail: {error}")
            return {}

    return once(("check", *places.items(), fingerprint, *settings_to_check(settings).arguments()), check)


def _digests(inputs: Mapping[str, str], uploaded: Mapping[str, UploadedInput], target: Target) -> dict[str, str]:
    digests = {
        name: listing_digest(uploaded[name].listing) if name in uploaded else data_digest(inputs[name], target)
        for name in names_of("data", inputs)
    }
    return {name: digest for name, digest in digests.items() if digest}


def require_trainer(action: str, target: Target) -> None:
    if not backend_named(target.backend).uses_image and not all(map(find_spec, ("torch", "transformers", "pyarrow"))):
        raise missing_extra("bert", f"Running `rankyard {action}` on this machine")


def _require_usable(action: str, model: StoredModel, name: str, settings: Settings, zoo: AnyPath | None) -> None:
    if settings.model_def:
        if not zoo:
            raise RankyardError(f"The model is defined by {settings.model_def}. Give its folder as --model-zoo.")
        module = Path(zoo, *settings.model_def.split(".")[:-1])
        if not (module.with_suffix(".py").is_file() or (module / "__init__.py").is_file()):
            raise RankyardError(f"--model-def is {settings.model_def}, but there is no {module}.py. Check both flags.")
        return
    if zoo:
        raise RankyardError("--model-zoo needs the function that makes the model. Add --model-def, like a.b.f.")
    require_understood(model.read)
    if not model.config:
        raise RankyardError(f"--model is {name}, but that has no config.json. Give a folder from save_pretrained.")
    if not settings.from_scratch and not model.has_weights:
        raise RankyardError(f"--model is {name}, but that has no weights. To train new ones, use --from-scratch.")
    require_length(model.config, settings.max_length)
    if settings.rows_task == "embed" or (action, settings.task) == ("train", "mlm"):  # Those keep its modules.
        read_pooling(model.read)
    elif action != "train":
        require_known_head(model.read)
        own = task_of(model.read)
        if own and HEADS[own] != HEADS[settings.rows_task]:
            raise RankyardError(
                f"The model's task is {own}, so it has no trained head for {settings.rows_task}, and its answers "
                "would be random. Train it first, and give that run as --model."
            )


def _prepare_command(inputs: Mapping[str, str], model: str, settings: Settings, target: Target) -> str:
    """The command that fills the cache which this job reads."""
    flags: dict[str, Any] = {"task": settings.task, **inputs, "model": model}
    flags |= {name: getattr(settings, name) for name in READING}
    flags["split"] = None if settings.split == usual_split("prepare", settings.task) else settings.split
    flags["predict_task"] = settings.model_task
    flags["max_length"] = None if settings.task in ("mlm", "predict") else settings.max_length
    flags |= {"stack": target.stack, "profile": target.profile, "region": target.region}
    flags["outputs"] = target.outputs if isinstance(target.outputs, str | Path) else None
    return shlex.join(["rankyard", "prepare", *as_words(flags)])
