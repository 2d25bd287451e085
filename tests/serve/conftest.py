"""Tiny random models, and a real server around one in this process."""

import contextlib
import socket
import threading

import pytest
import uvicorn

from rankyard.runner.serve.batching import Batcher
from rankyard.runner.serve.web import create_app
from tests.serve.models import save_model
from tests.support.rig import wait_until


@pytest.fixture(scope="module", autouse=True)
def on_the_cpu():
    """Scores are compared more closely than a GPU's half precision allows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: False)
        yield


@pytest.fixture(scope="session")
def mlm_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("mlm"), "bert", "mlm")


@pytest.fixture(scope="session")
def classifier_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("classifier"), "bert", "classify")


class Gate:
    """A real predictor that can be held up, and that remembers its batches."""

    def __init__(self, predictor):
        self.name, self.task, self.probe, self._predict = (
            predictor.name,
            predictor.task,
            predictor.probe,
            predictor.predict,
        )
        self.open, self.batches = threading.Event(), []
        self.open.set()

    def predict(self, requests):
        self.batches.append(requests)
        assert self.open.wait(60)
        if any(text.text == "poison" for request in requests for text in request.inputs):
            raise RuntimeError("out of memory")
        return self._predict(requests)


@pytest.fixture(scope="module")
def classifier(classifier_folder):
    from rankyard.runner.serve.loading import load

    return load(str(classifier_folder))


@pytest.fixture
def gate(classifier):
    return Gate(classifier)


@pytest.fixture
def batcher(gate):
    with contextlib.closing(Batcher(gate)) as running:
        yield running
        gate.open.set()


@pytest.fixture
def app(batcher):
    made = create_app()
    made.state.batcher = batcher
    return made


@pytest.fixture
def url(app, gate):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
    listener = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    wait_until(lambda: server.started)
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    gate.open.set()
    server.should_exit = True
    thread.join()
