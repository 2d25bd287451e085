"""Works out what --model means: a hub name, a folder, a run, one of its checkpoints, or an S3 prefix."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ..base.folders import cache_folder
from ..base.memo import once
from ..base.terminal import say
from ..bert.hub import download_model
from ..bert.model_files import WEIGHT_FILES, Reader, read_config
from ..bert.settings import flag
from ..contract.control.retention import RUN_ID
from ..contract.run.attempts import read_attempts
from ..contract.run.checkpoints import whole_checkpoints
from ..contract.run.layout import RECORD_NAME, WINNER
from ..contract.storage.stores import FolderStore, ReadOnlyStore, S3Store
from ..errors import RankyardError
from ..jobs.hub import link_files
from ..runs.find import last_run_with, open_run_or_sweep, sweep_of
from ..runs.remembered import holds_a_record
from ..runs.run import Run
from ..runs.stored_inputs import StoredInputs
from ..runs.submitted import NoSuchRun
from ..runs.sweep import Sweep
from ..target import Target
from .awaited import Forecast
from .resuming import action_of, is_training, settings_of

DEFAULT_MODEL = "google-bert/bert-base-uncased"
_WITHIN_RUN = re.compile(r"(.+?)(?:/(model|checkpoints/step-\d+))?/*")


@dataclass(frozen=True)
class StoredModel:
    location: str  # A folder on this machine, or an s3:// prefix.
    store: ReadOnlyStore
    is_from_hub: bool = False
    awaited: Run | Sweep | None = None  # What has yet to make it. Its store is then a forecast.
    is_foreseen: bool = True  # Whether that tells all that decides how a job reads its data.

    @cached_property
    def read(self) -> Reader:
        """Gives its small files, each fetched once."""
        return cache(self.store.read)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.read)

    @property
    def has_weights(self) -> bool:
        return _has_weights(self.store.list())


def resolve_model(
    name: str | Path, target: Target | None = None, *, weights: bool = True, may_wait: bool = False
) -> StoredModel:
    """Find a model. One on the hub is fetched to this machine, as nodes may have no route there. One in S3 stays."""
    name, target = os.path.expanduser(name), target or Target()
    if not (parts := _WITHIN_RUN.fullmatch(name)):
        raise RankyardError("--model is empty. Give a hub name, a folder, a run or an s3:// prefix.")
    if parts[2] in (None, "model") and (maker := _maker_at(parts[1].removesuffix(f"/{WINNER}"), target, may_wait)):
        return _made_by(maker, "model", target, may_wait)
    if name.startswith("s3://") or Path(name).is_dir():
        whole = _at(name, target)
        if whole.store.read(RECORD_NAME):
            return _in_run(whole, "model", target)
        if not whole.store.list():
            raise RankyardError(f"--model is {name}, but there is nothing there. Check the path.")
        return whole
    if Path(name).exists():
        raise RankyardError(f"--model is {name}, which is a file. Give the folder that holds config.json.")
    if "/" not in parts[1] or Path(parts[1], RECORD_NAME).is_file():
        try:
            part = parts[2] or "model"
            found = _last_with(part, target, may_wait) if parts[1] == "last" else open_run_or_sweep(parts[1], target)
            return _made_by(found, part, target, may_wait)
        except NoSuchRun:
            if parts[1] == "last" or re.fullmatch(RUN_ID, parts[1]):
                raise
    folder = once(("hub", name, weights), lambda: _from_hub(name, weights))
    return replace(_at(str(folder), target), is_from_hub=True)


def _maker_at(place: str, target: Target, may_wait: bool) -> Run | Sweep | None:
    """The sweep, or the unfinished run, that has this folder. A finished run's model is a folder like any other."""
    if not (re.fullmatch(rf"s3://[^/]+/runs/{RUN_ID}", place) or holds_a_record(place)):
        return None
    try:
        found = open_run_or_sweep(place, target)
    except RankyardError:
        return None
    return found if isinstance(found, Sweep) or (may_wait and not found.status(explain=False).finished) else None


def _made_by(maker: Run | Sweep, part: str, target: Target, may_wait: bool) -> StoredModel:
    can_win = isinstance(maker, Run) or maker.record.rank_by
    if may_wait and part == "model" and can_win and not maker.status(explain=False).finished:
        return _awaited(maker, target)
    if isinstance(maker, Sweep):
        sweep, maker = maker, maker.winner()
        say(f"The winner of sweep {sweep.id} is run {maker.id}.")
    return _in_run(StoredModel(maker.location, maker.store), part, target)


def _awaited(maker: Run | Sweep, target: Target) -> StoredModel:
    folder, swept, run = maker.location, set[str](), maker
    if isinstance(run, Sweep):
        first = run.record.trials[0]
        folder, swept, run = f"{folder}/{WINNER}", set(first.values), run.trial(first.id)
    location = f"{folder}/model/" if folder.startswith("s3://") else f"{folder}/model"
    if not action_of(run):
        say(f"{maker.id} is not one of `rankyard train`, so nothing is known of the model/ that it is to write.")
        return StoredModel(location, Forecast(None, None), awaited=maker, is_foreseen=False)
    if not is_training(run):
        raise RankyardError(f"--model is {maker.id}, which is of `rankyard {action_of(run)}`, and makes no model.")
    training = settings_of(run)
    start: ReadOnlyStore | None = StoredInputs(run, target, flag).stored("model")
    start = start or resolve_model(run.record.job["inputs"]["model"], target, weights=False, may_wait=True).store
    # Only masked LM leaves no columns for later jobs to read by, and a zoo's model has its tokenizer saved anew.
    is_foreseen = training.task == "mlm" and not (training.model_def or training.model_awaited)
    is_foreseen = is_foreseen and swept.isdisjoint(("model", "model_def", "max_length"))
    return StoredModel(location, Forecast(start, training), awaited=maker, is_foreseen=is_foreseen)


def hub_name(folder: str) -> str | None:
    """The name of the hub's model that was fetched to this folder, on any machine."""
    found = re.search(r"/rankyard/models/([^/]+)/[0-9a-f]{40}(-tokenizer)?$", folder)
    return found[1].replace("--", "/") if found else None


def name_of(location: str) -> str:
    """What people call the model there: its name on the hub, its run's id, or else its folder's name."""
    run = re.search(RUN_ID, location)
    return hub_name(location) or (run[0] if run else location.rstrip("/").removesuffix("/model").rpartition("/")[2])


def has_model(run: Run) -> bool:
    names = {name.removeprefix("model/") for name in run.store.list("model/")}
    return "config.json" in names and _has_weights(names)


def _has_weights(names: Iterable[str]) -> bool:
    return not set(names).isdisjoint(name for kind in WEIGHT_FILES for name in kind[:2])


def _last_with(part: str, target: Target, may_wait: bool) -> Run | Sweep:
    def has_or_makes_one(run: Run) -> bool:
        return has_model(run) or (may_wait and is_training(run) and not run.status(explain=False).finished)

    if part == "model":
        run = last_run_with("a model", has_or_makes_one, target, by_sweep=True)
        return sweep_of(run, target) or run
    return last_run_with(
        part, lambda run: any(each.path == f"{part}/" for each in whole_checkpoints(run.store)), target
    )


def _at(location: str, target: Target) -> StoredModel:
    if location.startswith("s3://"):
        return StoredModel(location.rstrip("/") + "/", S3Store(location, target.aws.client("s3")))
    return StoredModel(os.path.abspath(location), FolderStore(Path(location).absolute()))


def _in_run(run: StoredModel, part: str, target: Target) -> StoredModel:
    root = run.location.rstrip("/")
    if isinstance(run.store, S3Store):  # The run's own client has its profile and region.
        model = StoredModel(f"{root}/{part}/", S3Store(f"{root}/{part}", run.store.client))
    else:
        model = _at(f"{root}/{part}", target)
    if part == "model" and model.config and model.has_weights:
        return model
    checkpoints = [checkpoint.path.rstrip("/") for checkpoint in whole_checkpoints(run.store)]
    if part in checkpoints:
        return model
    choices = ", ".join(f"{root}/{folder}" for folder in checkpoints)
    missing = "finished model" if part == "model" else part
    way_out = "Choose a run that trained one: rankyard jobs"
    if choices:
        way_out = f"Give one of its checkpoints as --model: {choices}"
    elif not any(attempt.ended for attempt in read_attempts(run.store)[-1:]):
        way_out = "Wait for it, or choose another."
    raise RankyardError(f"The run at {root} has no {missing}. {way_out}")


def _from_hub(name: str, weights: bool) -> Path:
    snapshot, files = download_model(name, weights=weights)
    repository = name.partition("@")[0].replace("/", "--")
    folder = cache_folder() / "models" / repository / (snapshot.name + ("" if weights else "-tokenizer"))
    link_files(snapshot, files, folder)
    return folder
