"""Preparing, shuffling, packing and masking."""

import shutil

import numpy as np
import pytest

from rankyard.runner.bert.data import shards as shard_module
from rankyard.runner.bert.data.cache import prepare_input
from rankyard.runner.bert.data.datasets import IGNORE_INDEX, PackedDataset, SentenceDataset
from rankyard.runner.bert.data.rng import shuffled
from rankyard.runner.bert.data.vocabulary import Vocabulary
from rankyard.runner.bert.settings import Settings
from rankyard.runner.errors import RankyardError
from tests.support.bert import write_csv, write_text


@pytest.fixture(scope="module")
def vocabulary(tiny):
    return Vocabulary(tiny)


@pytest.fixture
def prepare(vocabulary, monkeypatch):
    def prepare(path, vocabulary=vocabulary, **options):
        monkeypatch.setenv("RANKYARD_INPUT_DATA", str(path))
        return prepare_input("data", vocabulary, Settings(**options))

    return prepare


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000, 4097])
def test_a_shuffle_holds_every_row_once(count):
    assert sorted(shuffled(7, np.arange(count), count)) == list(range(count))


def test_a_shuffle_mixes_rows_that_were_sorted_and_needs_no_memory():
    order = shuffled(1, np.arange(10_000), 10_000)
    assert abs(np.corrcoef(order, np.arange(10_000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05
    assert shuffled(1, np.arange(32), 10**12).max() > 10**11


def test_packing_keeps_every_token_in_order_across_chunks_and_files(prepare, vocabulary, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_module, "_CHUNK_CHARACTERS", 300)
    lines = corpus.read_text().splitlines()
    for n in range(0, len(lines), 7):
        (tmp_path / f"{n:03}.txt").write_text("\n".join(lines[n : n + 7]))
    data = PackedDataset(prepare(tmp_path), vocabulary, 16, 0.15)
    found = data.examples(np.arange(len(data)), seed=0)
    rows, outputs = np.nonzero(found.labels != IGNORE_INDEX)
    found.input_ids[rows, found.output_positions[rows, outputs]] = found.labels[rows, outputs]
    stream = [
        token for row, length in zip(found.input_ids, found.lengths, strict=True) for token in row[1 : length - 1]
    ]
    assert stream == [token for ids in vocabulary.tokenizer(lines)["input_ids"] for token in ids[1:]][:-1]
    assert set(found.input_ids[:, 0]) == {vocabulary.cls_id} and set(found.lengths[:-1]) == {16}


def test_masking_follows_berts_recipe(prepare, vocabulary, tmp_path):
    shards = prepare(write_text(tmp_path / "a.txt", 8000))
    data = PackedDataset(shards, vocabulary, 64, 0.15)
    found = data.examples(np.arange(len(data)), seed=3)
    used = found.labels != IGNORE_INDEX
    shown = np.take_along_axis(found.input_ids, found.output_positions, 1)[used]
    assert used.sum() / (~vocabulary.is_special[shards[0].tokens]).sum() == pytest.approx(0.15, abs=0.002)
    assert (shown == vocabulary.mask_id).mean() == pytest.approx(0.8, abs=0.015)
    assert (shown == found.labels[used]).mean() == pytest.approx(0.1, abs=0.015)
    assert not vocabulary.is_special[found.labels[used]].any()
    assert np.array_equal(data.examples(np.array([9, 4]), seed=3).input_ids, found.input_ids[[9, 4]])
    assert not np.array_equal(data.examples(np.array([9, 4]), seed=4).input_ids, found.input_ids[[9, 4]])


def test_pairs_are_encoded_and_cut_as_the_tokenizer_does(prepare, vocabulary, tmp_path):
    rows = [("the cat", "a dog sat", "b"), ("the red bird " * 9, "a fish", "a")]
    shards = prepare(
        write_csv(tmp_path / "a.csv", rows, ("sentence1", "sentence2", "label")), task="classify", max_length=12
    )
    found = SentenceDataset(shards, vocabulary, 12, ["a", "b"]).examples(np.arange(2))
    firsts, seconds, _ = map(list, zip(*rows, strict=True))
    wanted = vocabulary.tokenizer(firsts, seconds, truncation=True, max_length=12, padding=True)
    assert (found.input_ids.tolist(), found.token_type_ids.tolist()) == (wanted["input_ids"], wanted["token_type_ids"])
    assert found.labels.tolist() == [[1], [0]]


def test_the_cache_goes_by_content_and_tokenizer(prepare, tiny, corpus, tmp_path, monkeypatch):
    first = prepare(corpus)[0].folder
    other = shutil.copytree(tiny, tmp_path / "other")
    (other / "tokenizer.json").write_text((tiny / "tokenizer.json").read_text().replace('"cat"', '"kitten"'))
    assert prepare(corpus, Vocabulary(other))[0].folder != first
    assert prepare(write_text(tmp_path / corpus.name, 5))[0].folder != first
    monkeypatch.setattr("rankyard.runner.bert.data.cache.write_shard", None)
    assert prepare(shutil.copy(corpus, tmp_path / "renamed.txt"), max_length=64)[0].folder == first


def test_a_preparation_that_was_killed_is_done_again(prepare, tmp_path):
    path = write_csv(tmp_path / "a.csv", [("killed cat", "a"), ("dog", "b")])
    folder = prepare(path, task="classify")[0].folder
    whole = (folder / "rows.bin").read_bytes()
    (folder / "DONE").unlink()
    (folder / "rows.bin").write_bytes(b"half")
    prepare(path, task="classify")
    assert (folder / "rows.bin").read_bytes() == whole


def test_on_a_stack_prepared_and_raw_files_make_one_data_set(prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKYARD_PREPARED_DATA", str(tmp_path / "prepared"))
    (tmp_path / "raw/sub").mkdir(parents=True)
    staged = write_text(tmp_path / "raw/sub/b.txt", 3)
    prepare(tmp_path / "raw")
    staged.unlink()
    write_text(tmp_path / "raw/z.txt", 4), write_text(tmp_path / "raw/a.txt", 5)
    found = [(shard.name, shard.row_count) for shard in prepare(tmp_path / "raw")]
    assert found == [("a.txt", 5), ("sub/b.txt", 3), ("z.txt", 4)]
    assert (tmp_path / "prepared/z.txt/DONE").exists()


def test_a_folder_with_no_files_is_refused(prepare, tmp_path):
    with pytest.raises(RankyardError, match="--data has no data files"):
        prepare(tmp_path)
