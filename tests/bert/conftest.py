import pytest

from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def tiny_without_dropout(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("steady"), dropout=0.0)


@pytest.fixture
def on_cpu(monkeypatch):
    """Also on a machine with a GPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
