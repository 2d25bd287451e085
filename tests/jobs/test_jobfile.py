import contextlib
import json
import os
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankyard.runner.api import Job, RankyardError, Resources, load_job, plan
from rankyard.runner.backends.batch.planning.account import AccountFacts
from rankyard.runner.backends.batch.planning.request import make_plan
from rankyard.runner.backends.batch.planning.uploads import Uploads
from rankyard.runner.backends.plan import Upload
from rankyard.runner.base.units import parse_mebibytes, parse_seconds, show_seconds
from tests.support.account import example_outputs
from tests.support.commands import rankyard_here

SMALLEST = "command: [python3, p.py]\nnodes: 3\n"
_DOUBLINGS = "".join(f", *a{n}]}}" for n in range(40, 0, -1))


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "train.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_job(tmp_path / "train.yaml")

    return load


@pytest.mark.parametrize(
    "content",
    [
        SMALLEST,
        SMALLEST.replace("\n", "\r\n").encode("utf-8-sig"),
        SMALLEST.encode("utf-16"),
        "---\n# a comment\ncommand:\n  - python3\n  - 'p.py'\nnodes: '3'\nenvironment:\npool: null\n",
    ],
)
def test_the_smallest_job_however_it_is_saved(load, tmp_path, content):
    assert load(content) == Job(command=["python3", "p.py"], nodes=3, source=tmp_path)


def test_values_stay_as_they_were_typed(load):
    job = load("command: [p, 1.10, 010, 1e-5, no, null, 12:30]\nenvironment: {A: on, B: 0x10, C: , D: 2026-01-01}")
    assert job.command == ["p", "1.10", "010", "1e-5", "no", "null", "12:30"]
    assert job.environment == {"A": "on", "B": "0x10", "C": "", "D": "2026-01-01"}


def test_paths_are_relative_to_the_file(load, tmp_path):
    job = load(SMALLEST + "source: code\ninputs: {a: data/*.txt, b: /absolute, c: 's3://bucket/key'}")
    assert job.source == tmp_path / "code"
    assert job.inputs == {"a": f"{tmp_path}/data/*.txt", "b": "/absolute", "c": "s3://bucket/key"}


def test_every_problem_is_reported_with_its_line(load):
    with pytest.raises(RankyardError) as raised:
        load("command: [p]\nnode: 2\nresources:\n  memroy: 1Gi\ntimeout: soon\nenvironment:\n  RANK: 1\n")
    found = [line.partition("train.yaml:")[2] for line in str(raised.value).splitlines()]
    assert found[:2] == [
        "2: node is not a known key. Did you mean nodes?",
        "4: resources.memroy is not a known key. Did you mean memory?",
    ]
    assert found[2].startswith("5: timeout is 'soon', but a duration is")
    assert found[3].startswith("7: environment.RANK is 'RANK', but the launcher sets")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "holds keys and values"),
        ("nodes: 2", "command is missing"),
        ("command: python3 p.py", "a command is a list of words"),
        (SMALLEST + "nodes: 4", ":3: nodes is given twice"),
        (SMALLEST + "image: @image", ":3: this is not valid YAML"),
        ("command: [p]\nnodes: 0", "nodes is '0', but it should be greater than or equal to 1"),
        (SMALLEST + "resources: {memory: 16384}", "a size needs a unit"),
        (SMALLEST + "inputs: {a-b: x, A_B: y}", "would share a variable"),
        ("command: &a [*a]", "nested without end"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "over 20,000 values"),
        ("command: [é]".encode("cp1252"), "Save it as UTF-8"),
        (SMALLEST + "source: ~no-such-user/x", ":3: source is ~no-such-user/x, but there is no such user"),
        (SMALLEST + "source: " + "x" * 300, "name too long"),
        (SMALLEST + "name:\N{NO-BREAK SPACE}a\npool: cpu", "no-break space on line 3"),
        ("command:\N{NO-BREAK SPACE}[p]\n\n# a remark\n\nnodes: 2", "no-break space on line 1"),
        (SMALLEST + "resources:\n\N{NO-BREAK SPACE} gpu: 1", "no-break space on line 4"),
        (f"```yaml\n{SMALLEST}```", "Remove Markdown's"),
        (SMALLEST + "source: loop", "Too many levels of symbolic links"),
        (SMALLEST + 'source: "a\\0"', "NUL"),
        (SMALLEST + 'image: "a\\0"', "NUL"),
        (SMALLEST + 'source: "\\ud800"', "not valid Unicode"),
        (SMALLEST + 'artifacts: ["\\ud800"]', "not valid Unicode"),
        (SMALLEST + 'pool: "\\UFFFFFFFF"', ":3: an escape is out of range"),
        (SMALLEST + "timeout: " + "9" * 400, "a duration is at most"),
        (SMALLEST + "timeout: " + "9" * 400 + "h", "a duration is at most"),
        (SMALLEST + "resources: memory=" + "9" * 400 + "G", "a size is at most"),
        (SMALLEST + "max_cost: 1e308", "less than or equal to"),
        (SMALLEST + "environment: {A: !secret x}", "would drop !secret as a tag"),
        ("command: [" + "x" * 140_000 + "]", "under 128 KiB"),
        ("command: [&a " + "x" * 100_000 + ", *a" * 1000 + "]", "over 4 MiB with its aliases"),
        ("<<: " + "".join(f"&a{n} {{<<: [" for n in range(40)) + "&a40 {}" + _DOUBLINGS, "over 20,000 values"),
        (SMALLEST + "".join(f"key{n}: 1\n" for n in range(80)), "30 more problems"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_bad_file_gets_a_message(load, tmp_path, content, expected):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(RankyardError, match=expected):
        load(content)


def test_merged_keys_yield_to_a_mappings_own_however_often_it_is_used(load):
    job = load(SMALLEST + "environment: &both {<<: [{A: 1, B: 1}, {A: 2, C: 2}], B: 3}\ninputs: *both")
    assert job.environment == {"A": "1", "B": "3", "C": "2"}
    assert {name: os.path.basename(path) for name, path in job.inputs.items()} == job.environment


def test_resources_sizes_and_durations(load):
    job = load(SMALLEST + "resources: cpu=250m, memory=16Gi,gpu=1\ntimeout: 1h30m")
    assert (job.resources, job.timeout) == (Resources(cpu=0.25, memory="16Gi", gpu=1), 5400)
    assert [parse_mebibytes(size) for size in ("16Gi", "1024Mi", "1G", "1.5 GiB", "1K")] == [16384, 1024, 954, 1536, 1]
    assert [parse_seconds(text) for text in ("90", "2d", "1.5h")] == [90, 172800, 5400]
    assert show_seconds(5401) == "1h30m"


_PIECES = [
    *Job.model_fields,
    ": ",
    "\n",
    "  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a ",
    "*a",
    "<<",
    "!!x ",
    "~",
    "~x",
    "1",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=3)).map("".join), st.booleans())
@pytest.mark.slow
def test_any_text_is_a_job_or_a_message(tmp_path_factory, text, after_a_command):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text("command: [p]\n" * after_a_command + text)
    with contextlib.suppress(RankyardError):
        assert load_job(file).command


_GOOD = {
    "command": ["python3", "p.py"],
    "name": "fuzz",
    "restore": "checkpoint",
    "mounts": {"data/mounted": "data.txt"},
    "exclude": ["*.log"],
    "notify": ["topic"],
    "nodes": "3",
    "ranks_per_node": "1",
    "min_nodes": "2",
    "pool": "cpu",
    "fallback": ["gpu"],
    "fallback_after": "10m",
    "image": "repository:tag",
    "source": ".",
    "environment": {"A": "b"},
    "secrets": {"TOKEN": "ssm:/rankyard/dev/token"},
    "inputs": {"data": "*.txt"},
    "artifacts": ["out", "*.csv"],
    "requirements": "requirements.txt",
    "parameter_servers": "1",
    "independent": "true",
    "resources": {"cpu": "1", "memory": "1Gi", "gpu": "0"},
    "attempts": "2",
    **dict.fromkeys(("timeout", "stall_timeout", "idle_timeout", "join_timeout", "queue_timeout"), "1h"),
    "max_cost": "5",
}
_ODD = [
    "",
    " ",
    "0",
    "-1",
    "1.5",
    "nan",
    "inf",
    "1e308",
    "1e-320",
    "9" * 400,
    "9" * 5000,
    "\N{ARABIC-INDIC DIGIT THREE}",
]
_ODD += ["~", "~no-such-user", "/", ".", "..", "loop", "data.txt", "x" * 300, "\0", "\ud800", "\udcff", "\n", "é"]
_ODD += ["h", "m", "Gi", "*", "**", "[", "s3://", "=", ",", "cpu=", "$("]


def _spoiled(value, rng):
    """The value, with one part of it made odd."""
    odd = "".join(rng.choices(_ODD, k=rng.choice([1, 1, 2, 3])))
    if rng.random() < 0.1:
        return rng.choice([None, [], {}, odd, [odd], [[value]], {odd[:500]: value}])
    if isinstance(value, list):
        return [*value[:-1], _spoiled(value[-1], rng)]
    if isinstance(value, dict):
        key = rng.choice(list(value))
        return value | {key: _spoiled(value[key], rng)}
    return rng.choice([odd, odd, odd + value, value + odd])


@pytest.mark.slow
def test_any_value_of_any_key_is_planned_or_gets_a_short_message(load, tmp_path, monkeypatch):
    assert _GOOD.keys() == Job.model_fields.keys()
    monkeypatch.setenv("TOKEN", "secret")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    for name in ("p.py", "data.txt", "requirements.txt"):
        (tmp_path / name).touch()
    rng, outcomes = random.Random(0), Counter()
    stack, uploads, facts = example_outputs(), Uploads(Upload("code", b"")), AccountFacts("me", price_per_hour=0.1)
    for key in list(_GOOD) * 30:
        values = {"command": _GOOD["command"], "nodes": "3", key: _spoiled(_GOOD[key], rng)}
        try:
            job = load(json.dumps(values))
            if any(not path.startswith(str(tmp_path)) for path in job.inputs.values()) and "*" in str(job.inputs):
                continue  # It would search the whole disk.
            plans = [plan(job), make_plan(job, stack, "id", uploads, facts)]
        except RankyardError as error:
            assert len(str(error)) < 6000, values
            outcomes["refused"] += 1
        else:
            for each in plans:
                assert each.summary() and json.dumps(each.to_dict(), allow_nan=False, ensure_ascii=False).encode()
            outcomes["planned"] += 1
    assert min(outcomes["refused"], outcomes["planned"]) > 50


def test_the_command_prints_a_message_and_no_traceback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = rankyard_here("run")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: There is no job file train.yaml. Name one") and done.stderr.count("\n") == 1
