"""examples/search.py on the emulated Spot."""

import io
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq

from rankyard.runner.api import Target, open_run
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.membership import Membership
from tests.support.elastic import printed
from tests.support.rig import ROOT, wait_until
from tests.support.task_data import write_beir, write_jsonl
from tests.support.tiny_model import make_tiny_model

ROWS = 60_000


def test_it_mines_trains_measures_and_embeds_every_row_once_through_a_notice(tmp_path, faults):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"_id": n, "text": f"{n}{' cat' * 120}"} for n in range(ROWS)])
    flags = ["--data", write_beir(tmp_path / "beir"), "--corpus", corpus, "--model", make_tiny_model(tmp_path / "tiny")]
    command = [
        sys.executable,
        ROOT / "examples/search.py",
        *flags,
        "--stack",
        "dev",
        "--pool",
        "spot",
        "--nodes",
        "1-2",
    ]
    faults(capacity={"dev-spot": 2})
    with (
        (said := tmp_path / "said").open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as example,
    ):

        def is_halfway():
            assert example.poll() is None, said.read_text()
            after = said.read_text().partition("predict: run ")[2]
            steps = [line.partition("step ")[2] for line in after.splitlines() if line.endswith(f"/{ROWS}")]
            return steps and int(steps[-1].partition("/")[0]) > ROWS / 2 and after.split()[0]

        run = open_run(wait_until(is_halfway, 900, "half of the vectors"), Target(stack="dev"))
        members = Membership.read(run.store)
        faults(capacity={"dev-spot": 1}, notice=[f"{Ledger.require(run.store).entry(members.roster[0].job).job_id}#0"])
        assert example.wait(600) == 0, said.read_text()

    assert "nDCG at 10: 0." in said.read_text() and run.attempts()[members.generation - 1].failure.kind == "notice"
    (resumed,) = printed(run, members.generation + 1, "resuming after")
    assert ROWS / 3 < int(resumed.split()[2].replace(",", "")) < ROWS
    names = sorted(name for name in run.store.list() if name.startswith("predictions"))
    table = pa.concat_tables(pq.read_table(io.BytesIO(run.read(name))) for name in names)
    assert table["_id"].to_pylist() == list(range(ROWS)) and table["embedding"].null_count == 0
