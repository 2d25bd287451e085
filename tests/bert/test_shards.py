"""`predict` goes on from its shards, with every row once and in order, and writes Parquet."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankyard.runner.api import open_run, predict_job, submit
from rankyard.runner.bert.predictions.shards import Shards
from rankyard.runner.errors import RankyardError
from tests.serve.models import save_model
from tests.support.bert import labelled_rows, run_here, run_ranks
from tests.support.commands import rankyard_here
from tests.support.rig import wait_until
from tests.support.task_data import write_jsonl

pytestmark = pytest.mark.usefixtures("on_cpu")
ROWS = 300


class Lost(Exception):
    pass


@pytest.fixture
def options(tiny, tmp_path):
    """The first shard has no note, and one row has no text."""
    rows = [{"n": n, "text": text * (n != 70), "note": None} for n, (text, _) in enumerate(labelled_rows(ROWS))]
    rows[-1]["note"], rows[-2]["note"] = 7, "seven"
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    return {
        "task": "predict",
        "model_task": "embed",
        "model": tiny,
        "data": data,
        "batch_size": 2,
        "keep_columns": ["n", "note"],
    }


def cut_short(folder, monkeypatch, **options):
    add = Shards.add

    def add_two(shards, number, *rest):
        add(shards, number, *rest)
        if number == 1:
            raise Lost

    with monkeypatch.context() as patch, pytest.raises(Lost):
        patch.setattr(Shards, "add", add_two)
        run_here("predict", folder, **options)


def read_parquet(folder):
    return pa.concat_tables(map(pq.read_table, sorted((folder / "predictions").iterdir())))


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_text_goes_on_from_its_shards_and_ends_as_one_file(form, options, tmp_path, monkeypatch, capsys):
    whole = run_here("predict", tmp_path / "whole", format=form, **options)
    cut_short(tmp_path / "run", monkeypatch, format=form, **options)
    capsys.readouterr()
    run = run_here("predict", tmp_path / "run", format=form, **options)
    said = capsys.readouterr().out
    assert "resuming after 128 of 300 rows\nstep 192/300" in said and run.summary == whole.summary
    assert sorted(path.name for path in run.path.iterdir()) == [f"predictions.{form}", "summary.json"]
    assert (run.path / f"predictions.{form}").read_bytes() == (whole.path / f"predictions.{form}").read_bytes()


def test_shards_of_other_rows_or_of_another_model_are_refused(options, embedder_folder, topics, tmp_path, monkeypatch):
    cut_short(tmp_path / "run", monkeypatch, **options)
    for change in ({"model": embedder_folder, "max_length": 32}, {"data": topics, "keep_columns": None}):
        with pytest.raises(RankyardError, match="other rows or from another model"):
            run_here("predict", tmp_path / "run", **options | change)


@pytest.fixture
def embedder_folder(tmp_path):
    return save_model(tmp_path / "embedder", "bert", "embed")


@pytest.mark.parametrize(
    "run_on", [run_here, pytest.param(lambda *given, **more: run_ranks(*given, 3, **more), marks=pytest.mark.slow)]
)
def test_parquet_shards_sort_in_order_and_have_one_schema(run_on, options, tmp_path, monkeypatch):
    wanted = [
        line["embedding"] for line in run_here("predict", tmp_path / "text", **options).lines("predictions.jsonl")
    ]
    cut_short(tmp_path / "run", monkeypatch, format="parquet", **options)
    table = read_parquet(run_on("predict", tmp_path / "run", format="parquet", **options).path)
    assert table.column_names == ["file", "line", "n", "note", "embedding", "truncated"]
    assert table.schema.field("embedding").type == pa.list_(pa.float32(), 32)
    assert table["n"].to_pylist() == list(range(ROWS)) and table["note"].to_pylist()[-2:] == ["seven", "7"]
    found = table["embedding"].to_pylist()
    assert found.pop(70) == [0] * 32 and wanted.pop(70) is None
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("kind", ["mlm", "classify", "multilabel", "regress", "tag"])
def test_parquet_has_each_tasks_answer(kind, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", [{"text": "the [MASK] sat in paris"}, {"text": ""}])
    options = {"task": "predict", "model": save_model(tmp_path / "model", "bert", kind), "data": data, "max_length": 32}
    options["top_k"] = None if kind == "tag" else 2
    lines = run_here("predict", tmp_path, **options).lines("predictions.jsonl")
    found = read_parquet(run_here("predict", tmp_path, format="parquet", **options).path).to_pylist()
    assert found == [
        {key: value for key, value in line.items() if key != "text"} | {"truncated": False} for line in lines
    ]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_cancelled_run_on_two_nodes_is_resumed_on_one(form, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_jsonl(tmp_path / "a.jsonl", [{"_id": n, "text": f"cat {n}"} for n in range(12_000)])
    first = submit(predict_job(data, model=tiny, task="embed", format=form, batch_size=1).replace(nodes=2))
    wait_until(lambda: len(first.store.list("predictions.done/")) >= 6, 120, "some shards")
    first.cancel()
    assert first.wait(120).state == "cancelled"
    assert "were made otherwise" in rankyard_here("predict", "--resume", first.id, "--pooling", "max").stderr

    second = open_run(
        rankyard_here("predict", "--resume", "last", "--nodes", "1", "--batch-size", "64", "--detach").stdout.strip()
    )
    status = second.wait(120)
    assert status.state == "succeeded" and not status.warnings
    assert any(line.text.startswith("resuming after") for line in second.logs())
    if form == "parquet":
        ids = read_parquet(second.store.folder)["_id"].to_pylist()
    else:
        ids = [json.loads(line)["_id"] for line in second.read("predictions.jsonl").splitlines()]
    assert ids == list(range(12_000)) and not second.store.list("predictions.done/") | second.store.list(
        "predictions.parts/"
    )
    assert "Nothing is left to predict" in rankyard_here("predict", "--resume", second.id).stderr
