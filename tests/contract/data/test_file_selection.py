"""Which of an input's files are read, by their names alone."""

import pytest

from rankyard.runner.contract.data.file_selection import choose_files, twins
from rankyard.runner.errors import RankyardError


def choose(names, split="train", task="classify", **options):
    return choose_files(names.split(), task=task, split=split, **options)


@pytest.mark.parametrize(
    ("names", "split", "chosen"),
    [
        ("train.csv dev.csv test.csv", "train", "train.csv"),
        ("train.csv dev.csv test.csv", "validation", "dev.csv"),
        ("train.csv dev.csv test.csv", "test", "test.csv"),
        ("train.csv test.csv", "validation", "test.csv"),
        ("Train.CSV.GZ Valid.CSV.GZ", "test", "Valid.CSV.GZ"),
        (
            "data/train-00000-of-00002.pq data/train-00001-of-00002.pq data/test-00000-of-00001.pq",
            "test",
            "data/test-00000-of-00001.pq",
        ),
        ("train/data-0.arrow train/state.json test/data-0.arrow dataset_dict.json", "train", "train/data-0.arrow"),
        ("wiki.train.tokens wiki.valid.tokens wiki.test.tokens", "train", "wiki.train.tokens"),
        ("eng.train eng.testa eng.testb", "validation", "eng.testa"),
        ("train.tsv dev_matched.tsv dev_mismatched.tsv", "train", "train.tsv"),
        ("train.tsv dev_matched.tsv dev_mismatched.tsv", "validation", "dev_matched.tsv dev_mismatched.tsv"),
        ("train.csv test.csv test_labels.csv sample_submission.csv", "test", "test.csv"),
        ("trainset.csv testset.csv", "train", "trainset.csv"),
        ("TrainData.csv TestData.csv", "train", "TrainData.csv"),
        ("train_E6oV.csv test_tweets.csv", "train", "train_E6oV.csv"),
        ("wnut17train.conll emerging.dev.conll emerging.test.conll", "train", "wnut17train.conll"),
        ("reviews.csv test.csv", "train", "reviews.csv"),
        ("reviews.csv test.csv", "test", "test.csv"),
    ],
)
def test_one_split_is_read_and_every_other_file_has_a_reason(names, split, chosen):
    choice = choose(names, split)
    assert choice.files == chosen.split()
    assert set(choice.passed_over) == set(names.split()) - set(choice.files)


@pytest.mark.parametrize(
    "names",
    [
        "a.csv b.csv",
        "test.csv",
        "extra.csv train.csv",
        "bus_tickets.csv dev_tools.csv train_tickets.csv",
        "contest.csv latest.csv restraint.csv",
        "emma.txt persuasion.txt test.txt",
        "test/a.csv test/b.csv",
        "part.001 part.002",
    ],
)
def test_files_with_no_splits_are_all_read(names):
    choice = choose(names)
    assert (choice.files, choice.passed_over) == (names.split(), {})


def test_what_is_not_data_is_named_and_what_is_hidden_is_not():
    choice = choose("rows.csv README.md LICENSE load.py labels.txt dataset_infos.json ~$rows.xlsx .git/HEAD _SUCCESS")
    assert choice.files == ["rows.csv"]
    assert choice.passed_over == {
        "LICENSE": "it is documentation",
        "README.md": "it is documentation",
        "dataset_infos.json": "it describes the data",
        "labels.txt": "it is a list of labels",
        "load.py": "it is a program",
        "~$rows.xlsx": "it is a tool's working file",
    }


def test_the_same_name_in_two_formats_may_be_a_copy():
    assert twins(["snli_train.txt", "snli_train.jsonl", "snli_dev.txt"]) == {"snli_train.txt": "snli_train.jsonl"}
    assert twins(["a.xlsx", "a.csv", "b/a.csv"]) == {"a.xlsx": "a.csv"}


def test_all_reads_every_file_that_is_not_hidden():
    choice = choose("train.csv train.tsv test.csv README.md .DS_Store", "all")
    assert (choice.files, choice.passed_over) == (["README.md", "test.csv", "train.csv", "train.tsv"], {})


def test_a_file_that_is_named_is_read_whatever_its_name():
    assert choose("README.md", single=True).files == ["README.md"]


def test_a_missing_split_and_a_folder_with_no_data_are_refused():
    with pytest.raises(RankyardError, match=r"split into test and validation, with none for train.*--split"):
        choose("dev.csv test.csv")
    with pytest.raises(RankyardError, match=r"None of the files is data \(README.md: it is documentation\)"):
        choose("README.md")


def test_a_folder_for_each_label_as_imdb_has():
    folders = ("train/neg", "train/pos", "train/unsup", "test/neg", "test/pos")
    texts = " ".join(f"{folder}/{n}.txt" for folder in folders for n in range(3))
    choice = choose(f"README imdb.vocab imdbEr.txt train/urls_pos.txt train/labeledBow.feat {texts}")
    assert choice.sources == {folder: [f"{folder}/{n}.txt" for n in range(3)] for folder in folders[:2]}
    assert choice.passed_over["train/unsup/0.txt"] == "its folder holds texts with no label"
    assert choice.passed_over["train/urls_pos.txt"] == "it is in no label's folder"


def test_one_label_may_be_called_train():
    assert list(choose("bus/1.txt train/1.txt ferry/1.txt").sources) == ["bus", "ferry", "train"]
    assert list(choose("train/1.txt test/1.txt").sources) == ["train/1.txt"]


def test_a_texts_own_name_in_a_labels_folder_is_no_split():
    assert len(choose("a/train.txt a/1.txt b/test.txt b/1.txt").files) == 4


def test_a_corpus_has_no_labels_folders():
    assert list(choose("a/1.txt b/1.txt", task="mlm").sources) == ["a/1.txt", "b/1.txt"]
