import pytest

from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def tiny_without_dropout(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("steady"), dropout=0.0)


@pytest.fixture
def first_gradients(monkeypatch):
    """The mean gradients that the optimizer is given at its first step."""
    from rankyard.runner.bert.loop.optimizer import Optimizer

    found, step = {}, Optimizer.step

    def note_and_step(optimizer, lr):
        rows = optimizer.settings.batch_size
        found.update({name: each.grad / rows for name, each in optimizer.parameters.items() if name not in found})
        return step(optimizer, lr)

    monkeypatch.setattr(Optimizer, "step", note_and_step)
    return found
