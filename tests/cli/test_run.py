"""rankyard run, with and without a job file."""

import json

import pytest

from rankyard.runner.api import Failure, Status
from tests.support.account import example_outputs
from tests.support.commands import rankyard_here
from tests.support.rig import rankyard


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(*arguments):
    done = rankyard_here("run", "--dry-run", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["run"]["job"], done.stderr


def test_a_command_needs_no_job_file_and_gives_its_own_exit_code(tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[1:]); sys.exit(200)")
    done = rankyard("run", "--nodes", 2, "--", "python3", "train.py", "--lr", "3e-4", "--nodes", "--", "--help")
    assert "['--lr', '3e-4', '--nodes', '--', '--help']" in done.stdout and "2 nodes, each with 1 rank" in done.stderr
    assert done.returncode == 200 and f"The source is the working folder, {tmp_path}." in done.stderr


def test_a_job_file_that_was_not_named_is_not_read_and_that_is_said(tmp_path):
    (tmp_path / "train.yaml").write_text("command: [old]\nnodes: 8")
    job, said = planned("--", "new")
    assert (job["command"], job["nodes"], job["source"]) == (["new"], 1, str(tmp_path))
    assert "train.yaml is not read" in said and "-f train.yaml" in said


@pytest.mark.parametrize("content", ["command: [old]\nnodes: 3", "nodes: 3"])
def test_a_named_file_gives_all_but_the_command(tmp_path, content):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/job.yaml").write_text(content)
    job, said = planned("-f", "code/job.yaml", "--", "new")
    assert (job["command"], job["nodes"], job["source"]) == (["new"], 3, str(tmp_path / "code"))
    assert "All else is as in code/job.yaml" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python3", "train.py", "--output", "out"], "python3 is not a flag"),
        (["job.yaml"], "A job file goes after -f"),
        (["python3", "--", "train.py"], "python3 is not a flag"),
        (["--"], "no command after --"),
        (["--", "python3 train.py"], "Leave out the quotes"),
        (["--", ""], "first word is empty"),
    ],
)
def test_a_command_that_could_be_misread_is_refused(arguments, message):
    done = rankyard_here("run", *arguments)
    assert done.returncode and message in done.stderr


def test_the_home_folder_is_not_uploaded_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "outputs.json").write_text(example_outputs().model_dump_json())
    assert "copy your whole home folder" in rankyard_here("run", "--outputs=outputs.json", "--", "hostname").stderr


def test_a_ranks_code_is_the_commands_unless_it_would_say_that_the_run_goes_on():
    codes = {3: 3, 125: 125, 127: 127, 137: 137, 255: 255, 124: 1, 130: 1, -2: 1, -9: 1, 0: 1, None: 1}
    assert {code: Status.failed(Failure("program", "", exit_code=code), 1).exit_code for code in codes} == codes
