"""python -m benchmarks.listing: how long `rankyard jobs` takes with 5,000 runs in the emulator's bucket."""

import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.client import keep_from_aws, outcome, spread, timed
from rankyard.runner.api import Job, Target, submit
from rankyard.runner.contract.control.run_index import RunIndex, RunSummary
from rankyard.runner.contract.metrics.score import Metric
from rankyard.runner.contract.run.failures import RunState
from rankyard.runner.contract.run.record import new_run_id
from rankyard.runner.contract.storage.stores import S3Store
from rankyard.runner.contract.system.threads import in_parallel
from tests.support.account import make_stack, publish, with_controller
from tests.support.rig import running_emulator

RUNS, QUEUED, REPEATS, MOST_SECONDS = 5000, 5, 9, 2


def fill_bucket() -> None:
    """A few runs are really submitted, and stay queued. The others are over, and indexed as the controller does it.

    Those have only their record. The emulator's listing slows with every file below a prefix, and S3's does not.
    """
    run = [submit(Job(command=["true"]), Target(stack="dev")) for _ in range(QUEUED)][-1]
    assert isinstance(run.store, S3Store)
    bucket = S3Store(f"s3://{run.store.bucket}", run.store.client)

    def copy(number: int) -> RunSummary:
        own = {"id": new_run_id(f"job{number % 50}"), "submitter": f"person-{number % 10}"}
        record = replace(run.record, **own)
        bucket.write(f"runs/{record.id}/run.json", record.to_json())
        return RunSummary.of(record, RunState.SUCCEEDED, record.pool, 1.0, Metric("eval/loss", 0.5))

    RunIndex.note(bucket, in_parallel(copy, range(RUNS - QUEUED)))


def main() -> int:
    command = Path(sys.executable).with_name("rankyard"), "jobs", "--stack", "dev"
    with tempfile.TemporaryDirectory(prefix="rankyard-bench-") as folder:
        keep_from_aws(Path(folder))
        with running_emulator() as emulator:
            publish(with_controller(make_stack(price_per_hour=1.0)))
            emulator.set_faults(runnable="UNDETERMINED")
            fill_bucket()
            results = [timed(*command) for _ in range(REPEATS)]
    seconds, is_whole = [taken for taken, _ in results], all(f"of {RUNS:,}" in said for _, said in results)
    met = is_whole and statistics.median(seconds) <= MOST_SECONDS
    return 0 if outcome(f"Listing {RUNS:,} runs", f"{spread(seconds)}, target {MOST_SECONDS} s", met) else 1


if __name__ == "__main__":
    sys.exit(main())
