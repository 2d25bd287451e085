"""A run with random files and faults, and the checks that it must pass: python -m tests.support.chaos SEED DISK.

DISK is a small file system of the run's own. The same file is the program that the ranks run, given `rank SEED`.
"""

import contextlib
import json
import os
import random
import shutil
import sys
import time
import zipfile
from pathlib import Path

STEPS, NODES = 24, 2
_BROKEN = "the workspace is not as promised"
FAULTS = (
    *(
        "kill a child",
        "kill the main node",
        "kill a rank",
        "kill the scheduler",
        "freeze a child",
        "freeze the main node",
    ),
    *("slow uploads", "flaky uploads", "a refused file", "a full disk", "cancel"),
    *("a kill between two uploads", "four nodes shrink to two", "an emptied folder"),
)
_NAMES = ("a b", "é", ".hidden", "x" * 120, "logs", "run.json", "new\nline", "[1]", "*", "data.bin")

# Slows down or fails the supervisors' writes to the run's folder.
_SITECUSTOMIZE = """
import errno, itertools, os, random, sys, time
if any(word.startswith("rankyard.runner.node") for word in sys.orig_argv):
    from rankyard.runner.contract.storage.stores import FolderStore
    faults, put, calls = os.environ["CHAOS"], FolderStore.put, itertools.count()
    def check_fence(store, check=FolderStore._check_fence):
        if next(calls) == int(os.environ["KILL_AT"]) and "--attempt=1" in sys.orig_argv:
            os.kill(os.getpid(), 9)
        check(store)
    if "a kill between two uploads" in faults:
        FolderStore._check_fence = check_fence
    def faulty_put(store, name, *arguments):
        if "slow uploads" in faults:
            time.sleep(random.uniform(0.3, 1.2))
        if "flaky uploads" in faults and random.random() < 0.05:
            raise OSError(errno.EIO, "Input/output error")
        if "a refused file" in faults and name == "rank-1/result":
            raise PermissionError(errno.EACCES, "Permission denied")
        put(store, name, *arguments)
    FolderStore.put = faulty_put
"""


def files_of(seed, rank, step):
    """What a rank writes in a step, by name in the run's folder. Those below out/ go into the source folder."""
    rng, files = random.Random(f"{seed} {rank} {step}"), {}
    for _ in range(rng.randint(0, 3)):
        folders = [rng.choice(("", "out/")) + f"rank-{rank}", str(step), *rng.sample(_NAMES, rng.randint(0, 2))]
        files["/".join([*folders, f"{rng.choice(_NAMES)}-{len(files)}"])] = rng.randbytes(rng.choice((0, 9, 70_000)))
    if step == STEPS:
        files[f"rank-{rank}/result"] = rng.randbytes(1_200_000)
    return files


def shard_of(seed, rank, step):
    return random.Random(f"shard {seed} {rank} {step}").randbytes(200_000)


def require_whole(seed, folder):
    step = int(folder.name.rpartition("-")[2])
    for rank in range(NODES):
        assert (folder / f"shards/{rank}").read_bytes() == shard_of(seed, rank, step), _BROKEN
    return step


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _save_checkpoint(seed, rank, step, run_dir):
    """Odd seeds save as Trainer does. Only the newest is kept."""
    pattern, root = ("checkpoint-{}", Path("out")) if seed % 2 else ("step-{}", run_dir / "checkpoints")
    folder = root / pattern.format(step)
    _write(folder / f"shards/{rank}", shard_of(seed, rank, step))
    if seed % 2 == 0:
        (folder / f"DONE.{rank}-of-{NODES}").touch()
    else:
        zipfile.ZipFile(folder / f"rng_state_{rank}.pth", "w").close()
        if rank == 0:
            (folder / "trainer_state.json").write_text("{}")
    if rank == 0 or seed % 2 == 0:
        shutil.rmtree(root / pattern.format(step - 2), ignore_errors=True)


def _barrier(name, rank):
    """Through files, as MPI's own would spin while a fault is being noticed."""
    Path(os.environ["LEDGER"], f"{name}-{rank}").touch()
    others = range(int(os.environ["WORLD_SIZE"]))
    while not all(Path(os.environ["LEDGER"], f"{name}-{other}").exists() for other in others):
        time.sleep(0.02)


def _save_as_torch_does(seed, step):
    """Over the same name, and slowly enough to be caught at it."""
    with zipfile.ZipFile("out/ckpt.pt", "w") as archive:
        archive.writestr("step", str(step))
        archive.fp.flush()
        time.sleep(0.1)
        archive.writestr("weights", shard_of(seed, 0, step))


def require_rows_up_to_weights(seed, folder):
    """Returns the step of out/ckpt.pt, which must be whole, and no newer than the log beside it."""
    if not (folder / "ckpt.pt").exists():
        return 0
    with zipfile.ZipFile(folder / "ckpt.pt") as archive:
        step = int(archive.read("step"))
        assert archive.read("weights") == shard_of(seed, 0, step), _BROKEN
    assert str(step) in (folder / "rows").read_text().split(), _BROKEN
    return step


def be_a_rank(seed):
    rank, run_dir = int(os.environ["RANK"]), Path(os.environ["RANKYARD_RUN_DIR"])
    saved = os.environ.get("RANKYARD_CHECKPOINT")
    first = require_whole(seed, Path(saved)) + 1 if saved else 1
    assert not os.listdir(os.environ["RANKYARD_SCRATCH"]) or "shrink" in os.environ["CHAOS"], _BROKEN
    Path(os.environ["RANKYARD_SCRATCH"], "leftover").touch()
    require_rows_up_to_weights(seed, Path("out"))
    if "an emptied folder" in os.environ["CHAOS"]:
        shutil.rmtree("out", ignore_errors=True)
        first = 1
    for step in range(first, STEPS + 1):
        _barrier(f"{os.environ['RANKYARD_ATTEMPT']}-{step}", rank)
        if rank >= NODES:
            _write(Path(f"part-{rank}"), b"")
            if step % 2 == 0 and seed % 2:
                _save_checkpoint(seed, rank, step, run_dir)
            continue
        if rank == 0:
            Path("out").mkdir(exist_ok=True)
            with open("out/rows", "a") as rows:
                print(step, file=rows)
            _save_as_torch_does(seed, step)
        for name, content in files_of(seed, rank, step).items():
            _write(Path(name) if name.startswith("out/") else run_dir / name, content)
        print(f"wrote {step}")
        with open(Path(os.environ["LEDGER"], str(rank)), "a") as ledger:
            print(step, file=ledger)
        if step % 2 == 0:
            _save_checkpoint(seed, rank, step, run_dir)
        time.sleep(0.15 if os.environ["WORLD_SIZE"] == str(NODES) else 0.6)


def _inflict(fault, run, disk):
    import psutil

    from tests.support.jobs import marked_processes

    if fault == "cancel":
        run.cancel()
    elif fault == "four nodes shrink to two":
        run.resize(NODES)
    elif fault == "an emptied folder":  # It is the retry that finds something in it.
        _inflict("kill a child", run, disk)
    elif fault == "a full disk":
        with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
    elif fault.startswith(("kill", "freeze")):
        word = {
            "child": "--node=1",
            "node": "--node=0",
            "rank": "rank",
            "scheduler": "rankyard.runner.backends.local.scheduler",
        }
        for process in marked_processes(os.environ["TEST_MARK"]):
            with contextlib.suppress(psutil.Error):
                if word[fault.split()[-1]] in process.cmdline():
                    process.kill() if fault.startswith("kill") else process.suspend()
                    return


def _steps_written(ledger, rank):
    path = ledger / str(rank)
    return set(map(int, path.read_text().split())) if path.exists() else set()


def main(seed, disk):
    from rankyard.runner.api import Job, submit
    from rankyard.runner.contract.run.checkpoints import newest_step
    from tests.node.nodes import Node, RecordingStore
    from tests.support.jobs import marked_processes
    from tests.support.rig import wait_until

    rng, home = random.Random(seed), disk.parent
    faults = [FAULTS[seed % len(FAULTS)], *rng.sample(FAULTS[:8], rng.randint(0, 1))]
    is_elastic = faults[0] == "four nodes shrink to two"
    faults = faults[:1] + [each for each in faults[1:] if not is_elastic or each.endswith("uploads")]
    print("faults:", faults)
    for folder in ("source", "ledger", "site"):
        (home / folder).mkdir()
    (home / "site/sitecustomize.py").write_text(_SITECUSTOMIZE)
    os.environ.update(
        TEST_MARK=str(home), CHAOS=str(faults), PYTHONPATH=str(home / "site"), LEDGER=str(home / "ledger")
    )
    os.environ["KILL_AT"] = str(rng.randrange(5, 60))
    nodes = f"{NODES}-4" if is_elastic else NODES
    job = Job(command=["python3", __file__, "rank", str(seed)], source=home / "source", nodes=nodes)
    run = submit(job, output=disk / "run")
    steps = sorted(rng.sample(range(1, STEPS - 8 * is_elastic), len(faults)))
    for fault, step in zip(faults, steps, strict=True):
        wait_until(lambda step=step: step in _steps_written(home / "ledger", 0) or run.status().finished, 150)
        time.sleep(rng.uniform(0, 0.25))
        _inflict(fault, run, disk)

    status = run.wait(200)
    log = [str(line) for line in run.logs()]
    said = " ".join([status.reason, *status.warnings])
    print(json.dumps(status.to_dict(), indent=1), *log[-40:], sep="\n")
    wait_until(lambda: not marked_processes(str(home)), 45, "the end of every process")
    assert _BROKEN not in str(log) and "Traceback" not in said

    written = {}
    for rank in range(NODES):
        for step in _steps_written(home / "ledger", rank):
            written |= files_of(seed, rank, step)
    missing = [name for name, content in written.items() if run.read(name) != content]
    if status.state == "succeeded":
        assert missing == [] and all(len(_steps_written(home / "ledger", rank)) == STEPS for rank in range(NODES))
        assert newest_step(run.store) == STEPS == require_rows_up_to_weights(seed, disk / "run/out")
        assert set(map(int, run.read("out/rows").split())) == set(range(1, STEPS + 1))
        assert not is_elastic or run.read("part-3") is None or "nodes that have left wrote them: part-2, part-3" in said
        printed = {(line.rank, line.text) for line in run.logs()}
        unlogged = {(rank, f"wrote {step}") for rank in range(NODES) for step in range(1, STEPS + 1)} - printed
        assert not unlogged or "was lost" in said or "full" in said
    elif missing:
        assert "could not store" in said or "is missing" in said, missing
    survived = {"kill a child", "freeze a child", "kill the main node", "freeze the main node", "slow uploads"}
    if set(faults) <= survived | set(FAULTS[-3:]):
        assert status.state == "succeeded" or "added no checkpoint" in said
    if faults[0] == "a refused file" and "rank-1/result" in written:
        assert status.state != "succeeded" and "rank-1/result" in said
    if faults == ["a full disk"]:
        assert status.failure.kind == "disk"

    copy = RecordingStore(shutil.copytree(disk / "run", home / "copy/run", ignore=shutil.ignore_patterns(".rankyard")))
    restored = (again := Node(copy, attempt=99)).restore()
    assert newest_step(copy) == (restored and require_whole(seed, restored))
    require_rows_up_to_weights(seed, again.source / "out")


if __name__ == "__main__":
    if sys.argv[1] == "rank":
        be_a_rank(int(sys.argv[2]))
    else:
        from tests.support.jobs import marked_processes

        try:
            main(int(sys.argv[1]), Path(sys.argv[2]))
        finally:
            for left in marked_processes(str(Path(sys.argv[2]).parent)):
                left.kill()
