import pytest

from tests.support.bert import labelled_rows, write_csv, write_text
from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_without_dropout(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("steady"), dropout=0.0)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("corpus") / "corpus.txt", 120)


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("topics") / "topics.csv", labelled_rows(60))


@pytest.fixture
def on_cpu(monkeypatch):
    """Also on a machine with a GPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
