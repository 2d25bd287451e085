"""Nothing that a program prints or writes, and nothing that reads our output, may end a run or spoil its result."""

import io
import json
import signal
import subprocess

import pytest

from rankyard.runner.api import LogLine, open_run
from rankyard.runner.cli.output.run_view import line_printer
from tests.support.commands import rankyard_here
from tests.support.jobs import RANKYARD, project, read_until, start
from tests.support.rig import rankyard
from tests.support.stored_runs import stored_run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("text", ["step 1/" + "9" * 5000, "step " + "9" * 400 + "/2", "step 1/" + "9" * 400], ids=len)
def test_a_line_that_only_looks_like_progress_stays_text(text, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := Terminal())
    with line_printer() as show:
        show(LogLine(1, 0, 0, text))
    assert text in terminal.getvalue()


def test_so_does_one_that_only_looks_like_a_label():
    line = f"[rank {'9' * 5000}] x"
    assert LogLine.parse(1, 0, line) == LogLine(1, 0, None, line)


def test_a_character_that_the_terminal_lacks_is_spelled_out(tmp_path):
    run = stored_run(tmp_path / "run", {"logs/attempt-1/node-0.log": "[rank 0] \N{FULL BLOCK}\n".encode()})
    assert rankyard("logs", run, env={"PYTHONIOENCODING": "latin-1"}).stdout == "[node 0 rank 0] \\u2588\n"


@pytest.mark.parametrize(
    ("content", "summary", "note"),
    [
        (b'{"a": NaN, "b": [-Infinity, 1e999, 2]}', {"a": None, "b": [None, None, 2]}, "3 number(s)"),
        (b"[" * 500 + b"]" * 500, None, "nested over 100 deep"),
        (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, None, "nested over 100 deep"),
        (b"9" * 5000, None, "not JSON"),
        (b"\xff", None, "not JSON"),
    ],
    ids=["not finite", "deep", "deeper", "long number", "binary"],
)
def test_any_summary_gives_valid_json(content, summary, note, tmp_path):
    run = stored_run(tmp_path / "run", {"summary.json": content})
    waited, reported = rankyard_here("wait", run, "--json"), rankyard_here("report", run, "--json")
    assert json.loads(waited.stdout, parse_constant=pytest.fail)["summary"] == summary and note in waited.stderr
    assert note in json.loads(reported.stdout, parse_constant=pytest.fail)["runs"][0]["notes"][0]


@pytest.mark.parametrize("both_outputs", [False, True])
@pytest.mark.slow
def test_a_run_goes_on_when_its_reader_leaves(tmp_path, both_outputs):
    program = f"print('first')\nwhile not Path('{tmp_path}/go').exists(): time.sleep(0.05)\nprint('second')"
    command = [RANKYARD, "run", "-f", project(tmp_path / "p", program), "-o", tmp_path / "run"]
    stderr = subprocess.STDOUT if both_outputs else subprocess.PIPE
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        read_until(process, "first")
        process.stdout.close()
        (tmp_path / "go").touch()
        assert both_outputs or process.stderr.read().count("no longer printed") == 1
    assert (process.returncode, open_run(tmp_path / "run").status().state) == (0, "succeeded")


def test_ctrl_c_gives_the_warnings_that_an_end_would(tmp_path):
    file = project(tmp_path / "p", "Path('.netrc').touch(); print('saved'); time.sleep(600)")
    with start("run", "-f", file, "-o", tmp_path / "run") as process:
        read_until(process, "saved")
        process.send_signal(signal.SIGINT)
        said = process.stdout.read()
    assert process.returncode == 130 and "cancelled" in said and ".netrc" in said.partition("warning: ")[2]


def test_an_output_folder_that_cannot_be_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    for folder in ("~no-such-user/x", "loop", "x" * 300):
        assert "error: --output is" in rankyard_here("run", "--output", folder, "--", "true").stderr
