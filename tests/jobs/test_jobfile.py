import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankyard.runner.api import Job, RankyardError, Resources, load_job
from rankyard.runner.base.units import parse_mebibytes, parse_seconds, show_seconds
from tests.support.rig import rankyard

SMALLEST = "command: [python3, p.py]\nnodes: 3\n"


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
    ],
)
def test_a_bad_file_gets_a_message(load, content, expected):
    with pytest.raises(RankyardError, match=expected):
        load(content)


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
def test_any_text_is_a_job_or_a_message(tmp_path_factory, text, after_a_command):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text("command: [p]\n" * after_a_command + text)
    with contextlib.suppress(RankyardError):
        assert load_job(file).command


def test_the_command_prints_a_message_and_no_traceback(tmp_path):
    done = rankyard("run", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: There is no job file train.yaml. Name one") and done.stderr.count("\n") == 1
