"""Preparing, shuffling, packing and masking."""

import json
import random
import shutil
from unittest import mock

import numpy as np
import psutil
import pytest

from rankyard.runner.bert.data import tokenising
from rankyard.runner.bert.data.cache import prepare_input
from rankyard.runner.bert.data.datasets import PackedDataset, RowDataset
from rankyard.runner.bert.data.encoding import encode_texts
from rankyard.runner.bert.data.examples import IGNORE_INDEX
from rankyard.runner.bert.data.mapping import map_array
from rankyard.runner.bert.data.rng import shuffled
from rankyard.runner.bert.data.vocabulary import Vocabulary
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.tasks.registry import make_task
from rankyard.runner.errors import RankyardError
from tests.support.bert import write_csv, write_text


@pytest.fixture(scope="module")
def vocabulary(tiny):
    return Vocabulary(tiny)


@pytest.fixture
def prepare_whole(vocabulary, monkeypatch):
    def prepare_whole(path, vocabulary=vocabulary, **options):
        monkeypatch.setenv("RANKYARD_INPUT_DATA", str(path))
        settings = Settings(**options)
        task = make_task(settings.task, vocabulary.folder, settings)
        return prepare_input("data", task, vocabulary, settings), task

    return prepare_whole


@pytest.fixture
def prepare(prepare_whole):
    return lambda *arguments, **options: prepare_whole(*arguments, **options)[0].shards


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000, 4097])
def test_a_shuffle_holds_every_row_once(count):
    assert sorted(shuffled(7, np.arange(count), count)) == list(range(count))


def test_a_shuffle_mixes_rows_that_were_sorted_and_needs_no_memory():
    order = shuffled(1, np.arange(10_000), 10_000)
    assert abs(np.corrcoef(order, np.arange(10_000))[0, 1]) < 0.05
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.05
    assert shuffled(1, np.arange(32), 10**12).max() > 10**11


def test_packing_keeps_every_token_in_order_across_chunks_and_files(prepare, vocabulary, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(tokenising, "_CHUNK_CHARACTERS", 300)
    lines = corpus.read_text().splitlines()
    for n in range(0, len(lines), 7):
        (tmp_path / f"{n:03}.txt").write_text("\n".join(lines[n : n + 7]))
    data = PackedDataset(prepare(tmp_path), vocabulary, Settings(max_length=16))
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
    data = PackedDataset(shards, vocabulary, Settings(max_length=64))
    found = data.examples(np.arange(len(data)), seed=3)
    used = found.labels != IGNORE_INDEX
    shown = np.take_along_axis(found.input_ids, found.output_positions, 1)[used]
    assert used.sum() / (~vocabulary.is_special[shards[0].tokens]).sum() == pytest.approx(0.15, abs=0.002)
    assert (shown == vocabulary.mask_id).mean() == pytest.approx(0.8, abs=0.015)
    assert (shown == found.labels[used]).mean() == pytest.approx(0.1, abs=0.015)
    assert not vocabulary.is_special[found.labels[used]].any()
    assert np.array_equal(data.examples(np.array([9, 4]), seed=3).input_ids, found.input_ids[[9, 4]])
    assert not np.array_equal(data.examples(np.array([9, 4]), seed=4).input_ids, found.input_ids[[9, 4]])


def test_pairs_are_encoded_and_cut_as_the_tokenizer_does(prepare_whole, vocabulary, tmp_path):
    rows = [("the cat", "a dog sat", "b"), ("the red bird " * 9, "a fish", "a")]
    data, task = prepare_whole(
        write_csv(tmp_path / "a.csv", rows, ("sentence1", "sentence2", "label")), task="classify", max_length=12
    )
    task.adapt_to(data.facts)
    found = RowDataset(data, task, vocabulary, 12).examples(np.arange(2))
    firsts, seconds, _ = map(list, zip(*rows, strict=True))
    wanted = vocabulary.tokenizer(firsts, seconds, truncation=True, max_length=12, padding=True)
    assert (found.input_ids.tolist(), found.token_type_ids.tolist()) == (wanted["input_ids"], wanted["token_type_ids"])
    assert found.labels.tolist() == [1, 0] and data.facts.sources[0].cut == 1


@pytest.mark.slow
def test_a_long_text_is_cut_as_the_tokenizer_cuts_it_but_only_its_start_is_tokenised(vocabulary):
    rng = random.Random(0)
    texts = ["".join(rng.choices(["cat ", "xyzzy", " ", "!", "the "], k=count)) for count in (3, 40, 400, 4000, 40_000)]
    for pair in (None, "a dog", texts[2]):
        found = encode_texts(vocabulary, [(text, pair) for text in texts[:4]], 32)
        for text, (tokens, is_cut) in zip(texts, found, strict=False):
            assert tokens.ids == vocabulary.tokenizer(text, pair, truncation=True, max_length=32)["input_ids"]
            assert is_cut == (len(vocabulary.tokenizer(text, pair)["input_ids"]) > 32)
    with mock.patch.object(vocabulary, "tokenize", wraps=vocabulary.tokenize) as tokenize:
        ((tokens, is_cut),) = encode_texts(vocabulary, [(texts[-1], None)], 32)
    assert is_cut and len(tokens.ids) == 32
    assert sum(len(call.args[0][0]) for call in tokenize.call_args_list) < len(texts[-1]) / 20


def test_whole_word_masking_hides_all_of_a_words_tokens_or_none(prepare, vocabulary, tmp_path):
    rng = random.Random(0)
    (tmp_path / "a.txt").write_text(" ".join(rng.choices(["cat", "the", "ox", "zebra", "dog", "elk"], k=8000)))
    shards = prepare(tmp_path / "a.txt")
    for whole_words in (True, False):
        data = PackedDataset(shards, vocabulary, Settings(max_length=64, whole_word_masking=whole_words))
        found = data.examples(np.arange(len(data)), seed=3)
        rows, outputs = np.nonzero(found.labels != IGNORE_INDEX)
        is_masked = np.zeros(found.input_ids.shape, bool)
        is_masked[rows, found.output_positions[rows, outputs]] = True
        found.input_ids[rows, found.output_positions[rows, outputs]] = found.labels[rows, outputs]
        tokens = np.array(vocabulary.tokenizer.convert_ids_to_tokens(found.input_ids.ravel().tolist()))
        continues = np.char.startswith(tokens, "##").reshape(is_masked.shape)[:, 2:]
        assert (is_masked[:, 2:] == is_masked[:, 1:-1])[continues].all() == whole_words
        assert is_masked[:, 2:][continues].any() and len(rows) / len(shards[0].tokens) == pytest.approx(0.15, abs=0.005)


def test_the_cache_goes_by_content_and_tokenizer(prepare, tiny, corpus, tmp_path, monkeypatch):
    first = prepare(corpus)[0].folder
    other = shutil.copytree(tiny, tmp_path / "other")
    (other / "tokenizer.json").write_text((tiny / "tokenizer.json").read_text().replace('"cat"', '"kitten"'))
    assert prepare(corpus, Vocabulary(other))[0].folder != first
    assert prepare(write_text(tmp_path / corpus.name, 5))[0].folder != first
    monkeypatch.setattr("rankyard.runner.bert.data.cache.write_shard", None)
    assert prepare(shutil.copy(corpus, tmp_path / "renamed.txt"), max_length=64)[0].folder == first


@pytest.mark.parametrize("name", ["DONE", "meta.json", "tokens.bin", "rows.bin"])
@pytest.mark.parametrize("damage", ["deleted", "cut short", "zeroed"])
def test_prepared_data_that_is_damaged_is_prepared_again(name, damage, prepare, tmp_path):
    path = write_csv(tmp_path / "a.csv", [(f"{damage} {name}", "a"), ("dog", "b")])
    damaged = prepare(path, task="classify")[0].folder / name
    whole = damaged.read_bytes()
    damaged.unlink()
    if damage != "deleted":
        damaged.write_bytes(bytes(len(whole)) if damage == "zeroed" else whole[: len(whole) // 2])
    assert prepare(path, task="classify")[0].row(1).labels == ["b"]
    assert damaged.read_bytes() == whole


def test_on_a_stack_prepared_and_raw_files_make_one_data_set(prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKYARD_PREPARED_DATA", str(tmp_path / "prepared"))
    monkeypatch.setenv("RANKYARD_CHOICE_DATA", str(tmp_path / "choice.json"))

    def choose(*names):
        choice = {"single": False, "sources": {name: [name] for name in names}, "passed_over": {}}
        (tmp_path / "choice.json").write_text(json.dumps(choice))

    choose("sub/b.txt")
    (tmp_path / "raw/sub").mkdir(parents=True)
    staged = write_text(tmp_path / "raw/sub/b.txt", 3)
    prepare(tmp_path / "raw")
    staged.unlink()
    write_text(tmp_path / "raw/z.txt", 4), write_text(tmp_path / "raw/a.txt", 5)
    choose("a.txt", "sub/b.txt", "z.txt")
    found = [(shard.facts.name, shard.facts.reading.rows) for shard in prepare(tmp_path / "raw")]
    assert found == [("a.txt", 5), ("sub/b.txt", 3), ("z.txt", 4)]
    assert (tmp_path / "prepared/z.txt/DONE").exists()


@pytest.mark.slow
def test_many_files_are_each_opened_once_and_none_stays_open(prepare, vocabulary, tmp_path, monkeypatch):
    for n in range(300):
        (tmp_path / f"{n}.txt").write_text(f"the cat {n}")
    data, opened = PackedDataset(prepare(tmp_path), vocabulary, Settings(max_length=16)), []
    monkeypatch.setattr(
        "rankyard.runner.bert.data.shards.map_array", lambda path, dtype: opened.append(path) or map_array(path, dtype)
    )
    before = psutil.Process().num_fds()
    first, second = (data.examples(np.arange(len(data)), seed=0) for _ in range(2))
    assert len(opened) == len(set(opened)) == 300 and psutil.Process().num_fds() <= before
    assert (first.input_ids == second.input_ids).all()


def test_a_map_lasts_as_long_as_a_view_of_it_and_no_longer(tmp_path):
    def is_mapped():
        return any(each.path == str(tmp_path / "numbers") for each in psutil.Process().memory_maps())

    np.arange(5, dtype="<u2").tofile(tmp_path / "numbers")
    view = map_array(tmp_path / "numbers", "<u2")[3:]
    assert view.tolist() == [3, 4] and not view.flags.writeable and is_mapped()
    del view
    assert not is_mapped()


def test_one_more_file_is_all_that_is_tokenised(prepare, tmp_path):
    write_text(tmp_path / "b.txt", 41), write_text(tmp_path / "c.txt", 42)
    prepare(tmp_path)
    write_text(tmp_path / "a.txt", 43)
    with mock.patch("rankyard.runner.bert.data.cache.write_shard", wraps=tokenising.write_shard) as written:
        assert len(prepare(tmp_path)) == 3
    assert [call.args[0].name for call in written.call_args_list] == ["a.txt"]


def test_a_folder_with_no_files_is_refused(prepare, tmp_path):
    with pytest.raises(RankyardError, match="--data has no data files"):
        prepare(tmp_path)
