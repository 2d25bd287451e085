"""python -m benchmarks.elastic: how long BERT-Tiny does not train when an elastic run on this machine loses a node."""

import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.client import ROOT, outcome, spread
from rankyard.runner.api import Run, submit, train_job
from rankyard.runner.contract.control.membership import Member, Membership

MODEL, TURNS = "google/bert_uncased_L-2_H-128_A-2", 3
MOST_AFTER_NOTICE, MOST_AFTER_SILENCE = 20, 45


def training(run: Run, after: int, nodes: int = 1) -> Membership:
    """Wait until a later attempt than `after` has done a step, on at least so many nodes."""
    while True:
        found = Membership.read(run.store) or Membership()
        if found.outcome:
            sys.exit(f"The run has ended: {found.outcome}")
        is_new = found.generation > after and len(found.roster) >= nodes
        if is_new and any(line.text.startswith("step ") for line in run.logs(rank=0, attempt=found.generation)):
            return found
        time.sleep(0.1)


def give_notice(run: Run, member: Member) -> list[psutil.Process]:
    folder = Path(run.location, ".rankyard/hosts", str(member.job))
    folder.mkdir(parents=True)
    (folder / "notice").touch()
    return []


def silence(run: Run, member: Member) -> list[psutil.Process]:
    """Stop all its processes. Their connections stay open, as those of a host that has gone do."""
    wanted = {f"--job={member.job}", f"{run.location}/.rankyard/spec.json"}
    (root,) = (each for each in psutil.process_iter(["cmdline"]) if wanted <= set(each.info["cmdline"] or ()))
    stopped = [root, *root.children(recursive=True)]
    for process in stopped:
        process.send_signal(signal.SIGSTOP)
    return stopped


def measure(run: Run, happen, node: int) -> float:
    before = training(run, 0, nodes=2)
    time.sleep(2)
    start, stopped = time.monotonic(), happen(run, before.roster[node])
    training(run, before.generation)
    seconds = time.monotonic() - start
    for process in stopped:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return seconds


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        job = train_job(ROOT / "examples/demo.txt", task="mlm", model=MODEL, max_steps=10**6, checkpoint_every=10)
        run, met = submit(job.replace(nodes="1-2"), output=Path(folder, "run")), True
        try:
            for what, happen, most in (
                ("a notice", give_notice, MOST_AFTER_NOTICE),
                ("silence", silence, MOST_AFTER_SILENCE),
            ):
                for node, who in ((1, "another node"), (0, "the main node")):
                    seconds = [measure(run, happen, node) for _ in range(TURNS)]
                    figures = f"{spread(seconds)}, against at most {most} s"
                    met &= outcome(f"Training again after {what} on {who}", figures, statistics.median(seconds) <= most)
        finally:
            run.cancel()
            run.wait()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
