"""Which of a run's checkpoints may go, and an order of deleting in which what is left is never taken for whole."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from .checkpoints import MANIFESTS, Checkpoint, by_checkpoint, kept_as_best, kind_of, manifests_of, whole_checkpoints
from .frameworks import TRAINER_STATE
from .records import DamagedRecord, decode
from .run_folder import LEDGER, OWN_FILES, RECORD_NAME, SWEEP
from .stores import ReadOnlyStore, Store
from .tracebacks import request_address

DELETING = "blobs/deleting"  # It is there while the controller deletes blobs.
LONGEST_DELETING_SECONDS = 900
_MODEL = "model/"
# Not in a checkpoint's folder, and not the settings that Trainer saves beside a model.
_FINAL_WEIGHTS = re.compile(
    rf"{_MODEL}(?!(.*/)?(checkpoint-\d+/|training_args\.bin)).*\.(safetensors|bin|pt|pth|ckpt|h5|keras|onnx|msgpack)"
)


@dataclass(frozen=True)
class _TrainerState:
    best_model_checkpoint: str


def stop_request_of(run_id: str) -> str:
    """In the bucket, where submitters can write and jobs cannot."""
    return f"blobs/stops/{run_id}"


def blobs_of_run(run_id: str) -> list[str]:
    """What a run has in the bucket besides its folder: its key, and any requests to it."""
    stop_request = stop_request_of(run_id)
    return [f"blobs/keys/{run_id}", stop_request, request_address(stop_request)]


def spare_checkpoint_files(store: ReadOnlyStore, names: Collection[str], *, succeeded: bool) -> list[str]:
    """The checkpoints that can go, with their manifests, while the run's last weights stay.

    Those are model/, if the run succeeded and saved weights there. Otherwise they are the newest whole checkpoint of
    each folder of checkpoints, and the one that it names as the best.
    """
    manifests = [name for name in names if name.startswith(MANIFESTS)]
    # A file that only looks like a framework's checkpoint has no manifest, and may be the model.
    spare = {
        path: [*files, *manifests_of(path, manifests)]
        for path, files in by_checkpoint(names).items()
        if not path.startswith(_MODEL) and (kind_of(path) == "marked" or manifests_of(path, manifests))
    }
    if not (succeeded and any(map(_FINAL_WEIGHTS.fullmatch, names))):
        last = _last_checkpoints(store, set(names)) if len(spare) > 1 else []
        kept = {path for each in last for path in (each.path, _best_named_by(store, each))}
        folders = {_parent(each.path) for each in last}  # Where none is whole, any may hold the last weights.
        spare = {path: files for path, files in spare.items() if _parent(path) in folders and path not in kept}
    return [name for files in spare.values() for name in files]


def _parent(path: str) -> str:
    return posixpath.dirname(path.rstrip("/"))


def _last_checkpoints(store: ReadOnlyStore, names: set[str]) -> list[Checkpoint]:
    """Of each folder, as a program may train several models."""
    whole = [each for each in whole_checkpoints(store) if names >= {each.folder + name for name in each.hashes}]
    last_step = {_parent(each.path): each.step for each in reversed(whole)}
    return [each for each in whole if each.step == last_step[_parent(each.path)]]


def _best_named_by(store: ReadOnlyStore, checkpoint: Checkpoint) -> str | None:
    try:
        if kind_of(checkpoint.path) != "trainer":
            return kept_as_best(store, checkpoint.step)
        named = decode(_TrainerState, store.read(checkpoint.path + TRAINER_STATE)).best_model_checkpoint
    except DamagedRecord:  # It names none.
        return None
    return posixpath.join(_parent(checkpoint.path), posixpath.basename(named.rstrip("/")), "")


def delete_files(store: Store, names: Collection[str]) -> None:
    """What vouches for others goes first. The record goes last, so that the run can be found and deleted again."""
    first = {name for name in names if "rankyard-manifest" in name or name == "model/config.json"}
    last = {name for name in names if name in (LEDGER, OWN_FILES, RECORD_NAME, SWEEP)}
    for group in (first, set(names) - first - last, last):
        store.delete_many(sorted(group))
