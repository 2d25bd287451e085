"""The checkpoints that Hugging Face's Trainer and Lightning write, and how to tell that one is whole.

Trainer writes OUTPUT/checkpoint-N/. Its main process writes the model and the optimiser, and trainer_state.json last.
Every process writes rng_state_RANK.pth on its own node, after any shards of its own.

Lightning writes NAME.ckpt with torch.save, which makes a zip file, whose index comes last.
"""

import json
import pickletools
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

TRAINER_STATE = "trainer_state.json"
TRAINER_RESULTS = "eval_results.json"  # Not all_results.json, into which Trainer merges an earlier run's figures.
RNG_STATE = re.compile(r"rng_state_(\d+)\.pth")


def read_trainer_state(folder: Path) -> dict[str, object] | None:
    """Trainer's state, or None while the file is missing or half written."""
    try:
        state = json.loads((folder / TRAINER_STATE).read_bytes())
    except (OSError, ValueError):
        return None
    return state if isinstance(state, dict) else None


def finished_trainer_files(folder: Path, names: Collection[str], *, is_main_node: bool) -> list[str]:
    """This node's part of a Trainer checkpoint, or nothing while that is still being written."""
    rng_states = [name for name in names if RNG_STATE.fullmatch(name)]
    if not all(zipfile.is_zipfile(folder / name) for name in rng_states):
        return []
    if TRAINER_STATE in names and read_trainer_state(folder) is not None:
        return list(names)
    if is_main_node or not rng_states:
        return []
    # Shards are in sub-folders. With save_on_each_node, the files beside them may still be growing.
    return [name for name in names if name in rng_states or "/" in name]


def is_whole_trainer_checkpoint(names: Collection[str], nodes: int) -> bool:
    """`names` are those of all nodes together. Trainer does not store its number of processes, so count by nodes."""
    ranks = sorted(int(found[1]) for found in map(RNG_STATE.fullmatch, names) if found)
    # There are none from a single process, or with save_only_model.
    return TRAINER_STATE in names and ranks == list(range(len(ranks))) and len(ranks) % nodes == 0


def lightning_step(path: Path) -> int | None:
    """The step of a Lightning checkpoint that can be resumed, or None for any other file. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            pickled = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        # One saved with save_weights_only has no optimiser, and Lightning refuses to continue from it.
        if b"pytorch-lightning_version" not in pickled or b"optimizer_states" not in pickled:
            return None
        values = (value for code, value, _ in pickletools.genops(pickled) if not code.name.endswith(("PUT", "MEMOIZE")))
        for value in values:
            if value == "global_step":
                step = next(values)
                return step if isinstance(step, int) else None
    except (OSError, ValueError, StopIteration, zipfile.BadZipFile):
        pass
    return None
