"""python3 -m rankyard.runner.bert train|evaluate|predict|mine|prepare|kernels --SETTING=VALUE..."""

import atexit
import contextlib
import gc
import os
import sys
import threading
from pathlib import Path

from ..errors import RankyardError
from .libraries import require_transformers
from .model_defaults import with_awaited_defaults
from .model_files import folder_reader
from .settings import Settings

_LAST_WRITE_SECONDS = 10


def run(action: str, settings: Settings) -> int:
    # All that a rank needs is among its inputs, and its output is read as plain lines.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    gc.disable()  # The imports make a million objects and no garbage, so collecting would only slow them.
    from .evaluate import evaluate
    from .hardware import cache_few_kernels, is_out_of_memory, keep_freed_memory
    from .mine import mine
    from .predict import predict
    from .prepare import prepare
    from .time_kernels import time_kernels
    from .train import train
    from .world import World

    gc.freeze()
    gc.enable()
    if action == "prepare":
        return prepare(settings)
    world = World.init()
    if world.device.type == "cpu":
        keep_freed_memory()
        cache_few_kernels()
    actions = {"train": train, "evaluate": evaluate, "predict": predict, "mine": mine, "kernels": time_kernels}
    try:
        code = actions[action](settings, world)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        rows = settings.largest_micro_batch(world.size)
        if rows > 1:
            advice = f"Lower --micro-batch-size to {rows // 2}, which leaves the result the same"
        else:
            advice = "Use a larger node"
        raise RankyardError(
            f"Ran out of memory on {world.device} with {rows:,} rows of up to {settings.max_length} tokens in a pass. "
            f"{advice}, or lower --max-length."
        ) from None
    world.destroy()
    return code


def main(action: str, *arguments: str) -> int:
    try:
        require_transformers()
        model = folder_reader(Path(os.environ.get("RANKYARD_INPUT_MODEL", "")))
        return run(action, with_awaited_defaults(action, Settings.parse(arguments), model))
    except RankyardError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 1


def _leave(code: int) -> None:
    """Exit without Python's shutdown, in which NCCL may wait for ever for its peers, and a Gloo thread may abort."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    code = 1
    try:
        code = main(*sys.argv[1:])
    finally:
        # Python first prints any exception and waits for its threads, one of which may be writing a checkpoint.
        atexit.register(_leave, code)
        deadline = threading.Timer(_LAST_WRITE_SECONDS, _leave, [code])
        deadline.daemon = True
        deadline.start()
