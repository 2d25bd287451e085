"""What a node's log keeps, what it strikes out, and what it says of the rest."""

import errno
import json
import os
import queue
import re
import shlex
import subprocess
import textwrap
import threading
import time
import urllib.parse
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from tqdm import tqdm

from rankyard.runner.api import load_job, submit
from rankyard.runner.contract.system.threads import in_background
from rankyard.runner.node.cluster import link
from rankyard.runner.node.logs import log as log_module
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.logs.redaction import RedactedLines, Redactor
from tests.support.commands import rankyard_here
from tests.support.jobs import RANKYARD, project
from tests.support.needs import in_new_network
from tests.support.rig import rankyard


def test_lines_survive_odd_bytes_and_no_part_of_a_secret_does():
    log, (reading, writing) = Log(), os.pipe()
    log.add_secrets(["first-half\nsecond-half"])
    content = b"10%\r100%\r\n\xff\nfirst-half\nsecond-half\n" + b"-second-half" * 20_000 + b"\nno end"

    def write():
        for start in range(0, len(content), 1001):
            os.write(writing, content[start : start + 1001])
        os.close(writing)

    threading.Thread(target=write).start()
    lines = [line for read in log.lines_from(reading) for line in read]
    assert lines[:4] == ["100%", "\ufffd", "***", "***"] and lines[-1] == "no end"
    assert "".join(lines[4:-1]) == "-***" * 20_000 and max(map(len, lines)) <= 15_000


def logged(secret, text):
    log, (reading, writing) = Log(), os.pipe()
    log.add_secrets([secret])
    log.add_secrets(["added later"])
    os.write(writing, text.encode())
    os.close(writing)
    return "\n".join(line for read in log.lines_from(reading) for line in read)


def test_a_json_secret_loses_its_values_and_keeps_its_braces():
    values = {"user": "ab", "password": 'pä"ss\\w/rd', "more": {"port": 54321, "tls": True, "tries": 1}}
    secret = json.dumps(values, indent=2)
    struck = '{"user": "***", "password": "***", "more": {"port": ***, "tls": true, "tries": 1}}'
    assert "".join(logged(secret, secret).split()) == "".join(struck.split())
    assert logged(secret, json.dumps(values, ensure_ascii=False)) == struck
    assert logged(secret, str(values)) == struck.replace('"', "'").replace("true", "True")
    assert logged(secret, values["password"]) == logged(secret, urllib.parse.quote(values["password"], "")) == "***"
    assert "rd" not in logged(secret, json.dumps(secret)).replace("password", "")
    ordinary = "{\n  'label': 1, 'step': 10\n}"
    assert logged(secret, ordinary) == ordinary


def test_no_line_of_a_key_is_shown_however_it_is_printed():
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 1024).private_bytes(*forms).decode()
    in_json = json.dumps({"private_key": key}, indent=2)
    for secret in (key, key.replace("\n", "\r\n"), in_json, in_json.replace("/", "\\/")):
        shown = logged(secret, "\n".join([key, secret, repr(key), json.dumps(key)]))
        assert set(shown.replace("private_key", "").replace("\\n", "")) <= set("*{}:'\" \n")


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        ("abc", "token=abc", "token=***"),
        ("first line\n}\na\n", "a\na cat }", "***\na cat }"),
        ("USER=someone\nPASSWORD='hunter2'\n", "using hunter2", "using ***"),
        ("postgres://me:p%40ssword@db/x", "password p@ssword for me", "password *** for me"),
        ("", "text", "text"),
        ("Server=db;User Id=me;Password=hun ter&2;", "using hun ter&2 as me", "using *** as me"),
        ("Driver=x;PWD={a;b=c};Port=1", "using a;b=c", "using ***"),
        ("host=db password=hunter2 port=1", "using hunter2", "using ***"),
        ("https://host/blob?sv=1&sig=ab%2Fcd", "using ab/cd", "using ***"),
        ("Bearer hunter2", "using hunter2", "using ***"),
        ("me:hunter2", "me, using hunter2", "me, using ***"),
        ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "Not kept: wJalrXUtnFEMI (1 file)", "Not kept: *** (1 file)"),
        ("hunter2", "a \x1b[1;31mhun\x1b[0m\x1b(Bter\x002\x1b[0m b", "a *** b"),
        ("hunter2", "\x1b]8;;https://host/hunter2\x07link", "\x1b]8;;https://host/***\x07link"),
        ("hunter2", "\x1b[31mred\x1b[0m", "\x1b[31mred\x1b[0m"),
        ("hunter2hunter2", "│ a \x1b[1mhunter2h\x1b[0m │\n│ unter2 b │", "│ a *** │\n│ *** b │"),
        ("hunter2hunter2", "[rank0]: ('a hunt'\n[rank0]:  'er2hunter2')", "[rank0]: ('a ***'\n[rank0]:  '***')"),
        ("correct horse battery", "a correct horse\nbattery b", "a *** ***\n*** b"),
        ("hunter2hunter2", "the hunt\n\nis on\nhunter", "the hunt\n\nis on\nhunter"),
    ],
)
def test_the_pieces_of_a_secret(secret, text, shown):
    assert logged(secret, text) == shown


TOKEN = "".join(map(chr, range(ord("A"), ord("Z") + 1))) * 7


@pytest.mark.parametrize("length", [8, 40, 182])
def test_a_secret_is_struck_wherever_a_line_is_wrapped_and_however_the_lines_arrive(length):
    redactor = Redactor()
    redactor.add([TOKEN[:length]])
    for before in range(1, 81):
        lines, stream = textwrap.wrap(f"{'x' * before}{TOKEN[:length]}yz", 80), RedactedLines(redactor)
        shown = [each for line in lines for each in stream.add([line])] + stream.release()
        assert "".join(shown).replace("*", "") == "x" * before + "yz" and len(shown) == len(lines)


def test_a_line_that_was_released_still_counts_for_the_next():
    redactor = Redactor()
    redactor.add([TOKEN[:40]])
    stream = RedactedLines(redactor)
    assert stream.add(["one", f"two {TOKEN[:38]}"]) == ["one"] and stream.release() == ["two ***"]
    assert stream.add([f"{TOKEN[38:40]} three"]) == ["*** three"]


@pytest.fixture
def terminal(monkeypatch):
    """A file to draw on, and the lines that the log takes from it."""
    monkeypatch.setattr(log_module, "SNAPSHOT_SECONDS", 0.05)
    monkeypatch.setattr(log_module, "HOLD_SECONDS", 0.01)
    log, (reading, writing), lines = Log(), os.pipe(), queue.SimpleQueue()
    log.add_secrets(["hunter2hunter2"])
    in_background(lambda: [lines.put(line) for read in log.lines_from(reading) for line in read])
    with open(writing, "w", encoding="utf-8") as file:
        yield file, lines


def test_a_bar_is_shown_while_it_waits(terminal):
    file, lines = terminal
    with tqdm(total=10, file=file, desc="hunter2hunter2", mininterval=0) as bar:
        bar.update(3)
        while "3/10" not in (line := lines.get(timeout=10)):
            pass
        assert line.startswith("***:  30%")
        time.sleep(0.15)
        assert lines.empty()  # It has not moved.


def test_a_bar_below_another_does_not_flood_the_log(terminal):
    file, lines = terminal
    began = time.monotonic()
    for _ in tqdm(range(2), file=file, desc="epoch"):
        for _ in tqdm(range(500), file=file, mininterval=0, miniters=1, leave=False):
            pass
    print("end", file=file, flush=True)
    shown = list(iter(lambda: lines.get(timeout=10), "end"))
    assert len(shown) < 10 + (time.monotonic() - began) / 0.05 and "2/2" in shown[-1] and "\x1b" not in str(shown)


def test_a_line_that_ends_as_a_secret_begins_is_not_held_for_ever(terminal):
    file, lines = terminal
    print("on the hunt", file=file, flush=True)
    assert lines.get(timeout=10) == "on the hunt"


def test_a_snapshot_shows_no_half_of_a_secret(terminal):
    file, lines = terminal
    print("\r50% hunter2\x1b[1mhunt", end="", file=file, flush=True)
    assert lines.get(timeout=10) == "50% "
    print("er2 done", file=file, flush=True)
    assert lines.get(timeout=10) == "50% *** done"


NAMES_FILES_BY_ITS_SECRET = """
token = os.environ["TOKEN"]
(run_dir / "out").mkdir()
(run_dir / "out" / token).write_text("not stored")
"""


@pytest.mark.slow
def test_a_secret_in_a_files_name_reaches_nothing_that_tells_of_the_run(tmp_path, monkeypatch, webhook):
    secret = "hunter2hunter2"
    monkeypatch.setenv("TOKEN", secret)
    monkeypatch.setenv("RANKYARD_WEBHOOK", webhook.url)
    # The run's folder has a link to nowhere in the place of a folder, so one file cannot be stored.
    program = f"os.symlink('nowhere', {str(tmp_path / 'run/out')!r})" + NAMES_FILES_BY_ITS_SECRET
    file = project(tmp_path / "p", program, secrets={"TOKEN": "ssm:/token"}, notify="webhook")
    run = submit(load_job(file), output=tmp_path / "run")
    status = run.wait(120)
    assert "could not store out/***" in status.reason and "out/***" in webhook.received[0]["cause"]
    assert rankyard_here("report", run.id, "--output", tmp_path / "run/report.html").returncode == 0
    told = [rankyard_here(command, run.id).stdout for command in ("status", "logs")] + [str(webhook.received)]
    assert secret not in str(told + [run.read(name) for name in run.store.list()])


FILLS_THE_DISK = """
def say(numbers):
    for number in numbers:
        print("line", number, "x" * 100)
    time.sleep(1)

say(range(100))
with open(filler := run_dir / "filler.tmp", "wb", buffering=0) as file:
    try:
        while True:
            file.write(bytes(4096))
    except OSError:
        pass
say(range(100, 2900))
filler.unlink()
say(range(2900, 3000))
"""


@pytest.mark.slow
def test_a_full_disk_is_counted_and_the_log_goes_on(tmp_path):
    file, disk = project(tmp_path / "p", FILLS_THE_DISK), tmp_path / "disk"
    disk.mkdir()
    script = f"""
    ip link set lo up && mount -t tmpfs -o size=2m none . && cd "$PWD" &&
    {shlex.join([RANKYARD, "run", "-f", str(file), "-o", "run"])} >/dev/null && cat run/logs/attempt-1/node-0.log
    """
    command = [*in_new_network(), "unshare", "--mount", "sh", "-c", script]
    done = subprocess.run(command, cwd=disk, capture_output=True, text=True, timeout=120)

    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if not line.startswith("[rankyard] ")]
    kept = len(lines) - 100
    assert 100 <= kept < 2900
    assert lines == [f"[rank 0] line {number} {'x' * 100}" for number in [*range(kept), *range(2900, 3000)]]
    # The node's own warnings may be lost with them: that the disk is low, and that two records cannot be stored.
    lost, whose = re.search(
        r"warning: The log lacks ([\d,]+) line\(s\) of (.*), as the disk was full", done.stderr
    ).groups()
    own = int(lost.replace(",", "")) - (2900 - kept)
    assert 0 <= own <= 3 and whose == ("rank 0, rankyard" if own else "rank 0")
    assert f"{lost} line(s) are missing here, as the disk was full.\n[rank 0] line 2900 " in done.stdout


def test_a_container_outlives_a_log_that_cannot_be_written(tmp_path, cpu_image):
    """A limit on the size of the supervisor's files stands for a full disk, which Docker's would have to be too."""
    program = """
    import resource
    supervisor = int(Path("/proc/1/task/1/children").read_text().split()[0])
    for most in (1, -1):
        resource.prlimit(supervisor, resource.RLIMIT_FSIZE, (most, -1))
        print(f"limit {most}\\n" * 5, end="")
        time.sleep(1)
    """
    done = rankyard("run", "-f", project(tmp_path, program, image=cpu_image), "-b", "docker", cwd=tmp_path)
    lost = r"warning: The log lacks (5 line\(s\) of rank 0, as|[67] line\(s\) of rank 0, rankyard)"
    assert done.returncode == 0 and re.search(lost, done.stderr), done.stderr
    assert done.stdout.count("limit -1") == 5


def test_a_listener_with_no_descriptor_free_says_so_once_and_does_not_spin(capfd, monkeypatch):
    pauses, served, errors = [], queue.SimpleQueue(), [OSError(errno.EMFILE, "Too many open files")] * 3
    connections = queue.SimpleQueue()
    connections.put(("connection", "address"))

    def accept():
        if errors:
            raise errors.pop()
        return connections.get()

    monkeypatch.setattr(link, "time", SimpleNamespace(sleep=pauses.append))
    link.serve_for_ever(SimpleNamespace(accept=accept), served.put, Log())
    assert served.get(timeout=10) == "connection" and pauses == [1, 1, 1]
    assert capfd.readouterr().out.count("could not accept a connection") == 1
