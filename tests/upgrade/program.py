"""A user's program, written against 0.1's manual. Each rank's weight depends on every step that it has taken.

Unless it was resumed, it stops after step 4, one past its checkpoint: FATE=hold waits there, and FATE=fail fails.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

STEPS = 6


def after_step(weight, step, rank):
    return hashlib.sha256(f"{weight} {step} {rank}".encode()).hexdigest()


def main():
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    folder, checkpoint = Path(os.environ["RANKYARD_RUN_DIR"]), os.environ.get("RANKYARD_CHECKPOINT")
    state = {"step": 0, "weight": Path(os.environ["RANKYARD_INPUT_START"]).read_text() + os.environ["TOKEN"]}
    if checkpoint:
        state = json.loads(Path(checkpoint, f"shard-{rank}.json").read_text())
    print(f"node {os.environ['RANKYARD_NODE']} starts after step {state['step']}")

    for step in range(state["step"] + 1, STEPS + 1):
        state = {"step": step, "weight": after_step(state["weight"], step, rank)}
        if rank == 0:
            with open(folder / "metrics.jsonl", "a") as metrics:
                print(json.dumps({"step": step, "loss": 1 / step}), file=metrics)
        if step % 3 == 0:
            saved = folder / "checkpoints" / f"step-{step}"
            saved.mkdir(parents=True, exist_ok=True)
            (saved / f"shard-{rank}.json").write_text(json.dumps(state))
            (saved / f"DONE.{rank}-of-{ranks}").touch()
        if step == 4 and not checkpoint:
            if os.environ["FATE"] == "fail" and rank == 1:
                print("the data is bad")
                sys.exit(7)
            print("holding")
            time.sleep(900)
    (folder / f"weight-{rank}.txt").write_text(state["weight"])


if __name__ == "__main__":
    main()
