"""A person with one release of rankyard, and what must be true of the runs of program.py, whoever looks at them."""

import json
import shutil
import tempfile
from pathlib import Path

from tests.support.jobs import read_until
from tests.upgrade import program

SAMPLES = Path(__file__).parents[1] / "promises/0.1"
TRAINING = ("--task=mlm", f"--data={SAMPLES}/data.txt", f"--model={SAMPLES}/run/model", "--max-length=16")
START, TOKEN = "first weight", "a secret"


class User:
    """Works in `folder` with `environment`'s command. `variables` are those of their shell."""

    def __init__(self, environment, folder, secret="ssm:/token", **variables):
        self.environment, self.folder, self._variables = environment, folder, variables
        source = folder / "source"
        source.mkdir(parents=True, exist_ok=True)
        shutil.copy(program.__file__, source)
        (folder / "start.txt").write_text(START)
        job = {"command": ["python3", "program.py"], "source": "source", "nodes": 2}
        job |= {"inputs": {"start": "start.txt"}, "secrets": {"TOKEN": secret}}
        (folder / "train.yaml").write_text(json.dumps(job))

    def rankyard(self, *arguments, code=0):
        return self.environment.rankyard(*arguments, cwd=self.folder, env=self._variables, code=code)

    def json(self, *arguments, code=0):
        return json.loads(self.rankyard(*arguments, "--json", code=code))

    def start(self, *arguments):
        return self.environment.start(*arguments, cwd=self.folder, env=self._variables)

    def stopped_run(self):
        """Start a run, and cancel it once both ranks are past their checkpoint. Returns its id, as do the next two."""
        run = self.json("run", "--env=FATE=hold", "--detach")["id"]
        with self.start("logs", run, "--follow") as logs:
            try:
                for _ in range(2):
                    read_until(logs, "holding")
                assert self.json("status", run)["state"] == "running"
            finally:
                logs.kill()
                cancelled = self.json("cancel", run)
        assert cancelled["state"] == "cancelled"
        return run

    def failed_run(self):
        return self.json("run", "--env=FATE=fail", code=7)["id"]

    def resumed_run(self, earlier):
        return self.json("run", "--resume", earlier)["id"]

    def download(self, run):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        self.rankyard("download", run, "--output", folder)
        return folder

    def states(self):
        return {run["id"]: run["state"] for run in self.json("jobs")}

    def report(self, run):
        (facts,) = self.json("report", run, "--output=report.html")["runs"]
        assert run in (self.folder / "report.html").read_text()
        return facts


def steps_in(folder):
    return [json.loads(line)["step"] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def check_stopped(reader, run):
    status, facts = reader.json("status", run), reader.report(run)
    assert (status["state"], status["failure"]["kind"], status["nodes"]) == ("cancelled", "cancelled", 2)
    assert (facts["state"], facts["steps"], facts["last"]["loss"]) == ("cancelled", 4, 1 / 4)
    assert reader.rankyard("logs", run).count("holding") == 2


def check_failed(reader, run):
    status, facts = reader.json("status", run), reader.report(run)
    failure = status["failure"]
    assert (status["state"], failure["kind"], failure["rank"], failure["exit_code"]) == ("failed", "program", 1, 7)
    assert facts["state"] == "failed" and "the data is bad" in facts["reason"]
    assert "the data is bad" in reader.rankyard("logs", run, "--node=1")


def check_resumed(reader, run):
    """It went on from the checkpoint, on two nodes, and ended as a run that was never stopped would."""
    logs, folder = reader.rankyard("logs", run), reader.download(run)
    assert steps_in(folder) == [1, 2, 3, 4, 5, 6]
    for rank in (0, 1):
        assert f"node {rank} starts after step 3" in logs
        weight = START + TOKEN
        for step in range(1, program.STEPS + 1):
            weight = program.after_step(weight, step, rank)
        assert (folder / f"weight-{rank}.txt").read_text() == weight


def check_nodes_ran(folder, environment, other):
    """Both nodes of the run in `folder` had the code of `environment`, which can be told from the other's."""
    for rank in (0, 1):
        hashes = json.loads((folder / f"rankyard-{rank}.json").read_text())
        assert environment.holds(hashes) and not other.holds(hashes)
