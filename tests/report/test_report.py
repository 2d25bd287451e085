import json
import math
import struct
import sys

import boto3
import pytest

from rankyard.runner.contract.metrics.curves import read_metrics
from rankyard.runner.contract.metrics.rank_times import rank_times
from rankyard.runner.contract.run.attempts import Attempt
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.contract.run.record import BatchRecord, RunRecord
from rankyard.runner.contract.storage.stores import FolderStore, S3Store
from rankyard.runner.errors import RankyardError
from rankyard.runner.report.facts import read_facts
from rankyard.runner.report.runs_page import write_report
from rankyard.runner.report.tensorboard import write_events
from rankyard.runner.report.timeline import timeline
from rankyard.runner.runs.find import open_run
from tests.support.commands import rankyard_here
from tests.support.rig import rankyard
from tests.support.stored_runs import stored_run

START = 1_700_000_000
MARKUP = '</title></style></svg></pre><img src="x.png"><script>document.title="changed"</script>'


def training(steps, floor=2.0):
    for step in range(1, steps + 1):
        loss = floor + 5 * math.exp(-4 * step / steps) + 0.1 * math.sin(step * 1.7)
        yield {"step": step, "loss": loss, "tokens_per_second": 9000 + step % 7 * 100, "time": START + step}
        if step % max(steps // 5, 1) == 0:
            yield {"step": step, "eval": {"loss": loss + 0.2, "accuracy": 1 / loss, "examples": 50}}


def ranks(*compute):
    return [
        {"rank": rank, "data_seconds": 5, "compute_seconds": seconds, "communication_seconds": 100 - seconds}
        for rank, seconds in enumerate(compute)
    ]


def attempt(number, started, seconds, state="succeeded", failure=None):
    end = START + started + seconds
    return Attempt(
        number, START + started, end, START + started + 20, None if state == "running" else end, state, failure
    )


def make_run(store, name, rows=(), summary=None, attempts=None, command=("python3", "train.py"), **record):
    known = {"backend": "local", "submitter": "someone", "created": START, "nodes": 2, "ranks_per_node": 1}
    store.write("run.json", RunRecord(id=name, job={"command": list(command)}, **known | record).to_json())
    if text := "".join(json.dumps(row) + "\n" for row in rows):
        store.write("metrics.jsonl", text.encode())
    if summary:
        store.write("summary.json", json.dumps(summary).encode())
    for each in [attempt(1, 5, 125)] if attempts is None else attempts:
        each.save(store)


@pytest.fixture
def local_run(tmp_path):
    def made(name, *arguments, **settings):
        folder = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        make_run(FolderStore(folder), name, *arguments, **settings)
        return folder

    return made


def page_of(show, *folders, **settings):
    write_report([read_facts(open_run(folder)) for folder in folders], path := folders[0].with_suffix(".html"))
    return show(path, **settings)


def test_steps_that_were_redone_after_a_restart_count_once():
    rows = [(1, 9), (2, 8), (3, 7), (2, 6), (3, 5)]
    curve = read_metrics(json.dumps({"step": step, "loss": loss}).encode() for step, loss in rows).curves["loss"]
    assert (list(curve.steps), list(curve.values)) == ([1, 2, 3], [9, 6, 5])


def test_lines_that_cannot_be_drawn_are_named():
    lines = [
        b'\xef\xbb\xbf{"step": 1, "loss": 2, "ok": true, "note": "x"}\r\n',
        b"\n",
        b'{"step": 2, "loss": NaN}',
        b"[1]",
    ]
    metrics = read_metrics([*lines, b'{"loss": 1}', b"\xff", b'{"step": 3, "lo'])
    assert {name: list(curve.values) for name, curve in metrics.curves.items()} == {"loss": [2]}
    assert "4, the first being line 4" in metrics.notes[0]
    assert metrics.notes[1] == "loss is not a finite number at step 2."


@pytest.mark.parametrize(
    ("compute", "stragglers"),
    [((60, 62, 61, 90), [3]), ((50, 80), [1]), ((60, 63), []), ((90,), []), ((0.1, 3), []), ((), [])],
)
def test_stragglers(compute, stragglers):
    assert [each.rank for each in rank_times({"ranks": ranks(*compute)}) if each.straggler] == stragglers


def test_the_timeline_of_a_run_whose_main_node_was_lost_and_which_waits_again():
    spans = timeline(START, [attempt(1, 60, 100, "running")], "queued", START + 200)
    assert [(span.attempt, span.phase, span.start, span.seconds) for span in spans] == [
        (1, "queued", 0, 60),
        (1, "starting", 60, 20),
        (1, "lost", 80, 80),
        (2, "queued", 160, 40),
    ]


def test_the_page_splits_the_time_before_the_first_step(local_run, show, tmp_path):
    known = Attempt(1, START + 5, START + 99, START + 25, START + 99, "succeeded", joined=START + 7)
    runs = [local_run("new", [{"step": 1, "time": START + 55}], attempts=[known]), local_run("old")]
    write_report([read_facts(open_run(each)) for each in runs], tmp_path / "page.html")
    new, old = (
        " ".join(each.split()) for each in show(tmp_path / "page.html").locator("#startup .bars").all_inner_texts()
    )
    assert new == "queue 5.0s boot and pull 2.0s staging 18s loading 30s"
    assert old == "queue 5.0s boot and pull + staging 20s loading unknown"


def test_a_batch_run_is_read_from_its_bucket_with_the_cost_of_all_attempts(bare_stack, show, tmp_path):
    location = f"s3://{bare_stack.bucket}/runs/bert-1"
    lost = Failure("lost", "Node 1 was lost.", 1)
    make_run(
        S3Store(location, boto3.client("s3")),
        "bert-1",
        training(3000),
        {"tokens_per_second": 9321.4, "ranks": ranks(60, 62, 90, 61)},
        [attempt(1, 300, 1800, "failed", lost), attempt(2, 2400, 1800)],
        backend="batch",
        batch=BatchRecord(
            log_group=bare_stack.log_group, pool=bare_stack.pools["gpu"].model_dump(), job_id="forgotten"
        ),
        stack="rankyard/dev",
        pool="gpu",
        instance_type="g4dn.xlarge",
        price_per_hour=0.5,
    )
    done = rankyard("report", "bert", "--stack", "dev", "--output", "pages/run.html", "--json", cwd=tmp_path)
    (run,) = json.loads(done.stdout)["runs"]
    assert (run["state"], run["steps"], run["cost"], run["notes"]) == ("succeeded", 3000, 1.0, [])

    page = show(tmp_path / "pages/run.html")
    assert all(figure in page.inner_text(".figures") for figure in ("3,000", "9,321", "$1.00", "1h10m"))
    titles = [text.removesuffix(" by step") for text in page.locator(".chart h2").all_inner_texts()]
    assert titles == ["Training loss", "Evaluation loss", "Evaluation accuracy", "Tokens per second"]
    assert page.locator(".chart .series .line").first.bounding_box()["width"] > 300
    assert page.locator("#ranks span:has(> .badge)").all_inner_texts() == ["rank 2 straggler"]
    assert "queued 5m, starting 20s, failed after 29m40s. Node 1 was lost." in page.inner_text("#timeline")
    show(tmp_path / "pages/run.html", width=380, color_scheme="dark")


def test_runs_are_compared_on_the_same_axes_and_keep_their_colours(local_run, show):
    page = page_of(show, local_run("empty"), local_run("long", training(400)), local_run("short", training(200, 3)))
    assert page.locator("#runs tbody tr").count() == 3
    lines = page.locator(".chart").first.locator(".series:not(.faint) .line")
    long, short = (line.bounding_box()["width"] for line in lines.all())
    assert long == pytest.approx(2 * short, rel=0.05)
    drawn = lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).stroke)")
    keys = page.locator("#runs .key").evaluate_all("keys => keys.map(key => getComputedStyle(key).backgroundColor)")
    assert drawn == keys[1:] and len(set(keys)) == 3


def test_a_failed_run_with_no_metrics(local_run, show):
    failure = Failure("program", "Rank 1 exited with code 3.", 1, 1, 3, ["ValueError: no such column"])
    page = page_of(show, local_run("broken", attempts=[attempt(1, 1, 30, "failed", failure)]))
    assert "Rank 1 exited with code 3." in page.inner_text(".alert") and "no such column" in page.inner_text(".alert")
    assert "No metrics" in page.inner_text("main")
    assert "No attempt started" in page_of(show, local_run("never", attempts=[])).inner_text("#timeline")


def test_users_text_stays_text(local_run, show):
    failure = Failure("program", MARKUP + "\x1b[2J", lines=[MARKUP + "\ud800"])
    attempts = [attempt(1, 1, 30, "failed", failure)]
    page = page_of(show, local_run(MARKUP, [{"step": 1, MARKUP: 1}], attempts=attempts, command=[MARKUP]))
    assert page.title().startswith(MARKUP)
    assert all(MARKUP in page.text_content(part) for part in ("h1", ".alert", ".chart h2", "#timeline", "details"))


@pytest.mark.parametrize("values", [[0], [0, 0], [5, 5], [-1e-30, 1e-30], [1e90, 1], [1, 1 + 1e-15]])
@pytest.mark.slow
def test_any_numbers_can_be_drawn(local_run, show, values):
    page = page_of(show, local_run("odd", [{"step": step, "x": value} for step, value in enumerate(values)]))
    assert page.locator(".chart .dot").count() == len(values)


def test_a_long_run_gives_a_small_page_that_keeps_its_spike(local_run, show):
    rows = (row | {"loss": 90} if row["step"] == 54321 else row for row in training(100_000))
    page = page_of(show, folder := local_run("long", rows))
    assert folder.with_suffix(".html").stat().st_size < 100_000
    assert "80" in page.locator(".chart").first.locator(".axis.y text").all_text_contents()


def test_tensorboard_events_hold_every_point(local_run, tmp_path):
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    run = read_facts(open_run(local_run("bert", training(1000))))
    for _ in range(2):
        (file,) = write_events(run, tmp_path / "events").iterdir()
    content, losses = file.read_bytes(), {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        record, content = event.FromString(content[12 : 12 + length]), content[16 + length :]
        losses.update((record.step, value.simple_value) for value in record.summary.value if value.tag == "loss")
    assert losses == pytest.approx({row["step"]: row["loss"] for row in training(1000) if "loss" in row})


def test_tensorboard_names_its_extra(local_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.proto.event_pb2", None)
    with pytest.raises(RankyardError, match=r"\[tensorboard\]"):
        write_events(read_facts(open_run(local_run("bert"))), tmp_path)


def test_the_page_replaces_no_other_kind_of_file(local_run):
    folder = local_run("bert", training(5))
    done = rankyard("report", folder, "--output", folder / "metrics.jsonl")
    assert done.returncode == 1 and "is not a page" in done.stderr
    assert (folder / "metrics.jsonl").read_text().startswith('{"step": 1')


def test_json_writes_no_page_unasked_and_both_give_the_runs_warnings(tmp_path, monkeypatch, show):
    monkeypatch.chdir(tmp_path)
    folder = stored_run(tmp_path / "run", warnings=["out/model.bin was not kept.", MARKUP])
    result = json.loads(rankyard_here("report", folder, "--json").stdout)
    assert (result["output"], result["runs"][0]["warnings"]) == (None, ["out/model.bin was not kept.", MARKUP])
    assert list(tmp_path.iterdir()) == [folder]
    assert rankyard_here("report", folder).stdout == "report.html\n"
    assert show(tmp_path / "report.html").locator(".warnings pre").all_inner_texts() == result["runs"][0]["warnings"]
