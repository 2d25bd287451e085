"""The HTTP side, over real sockets."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rankyard.runner.errors import RankyardError
from rankyard.runner.serve import server, web
from rankyard.runner.serve.formats import MAX_BODY_BYTES, MAX_INPUTS, PredictRequest
from tests.serve.models import LABELS
from tests.support.rig import wait_until

WORDS = ["the", "cat", "dog", "river", "bank", "card", "money", "lost", "good", "bad"]
client = httpx.Client(timeout=60, trust_env=False)


def post(url, **request):
    return client.post(f"{url}/predict", json=request)


def hold(gate, batcher):
    """Keep the model busy until the gate opens."""
    gate.open.clear()
    batcher.submit(PredictRequest(inputs="a"))
    wait_until(lambda: gate.batches)


def test_nothing_is_healthy_until_the_model_is_loaded(url, app, batcher):
    app.state.batcher = None
    assert (client.get(url).status_code, post(url, inputs="a").status_code) == (503, 503)
    app.state.batcher = batcher
    assert client.get(url).json() == {"model": batcher.model.name, "task": "classify"}


def test_with_a_token_only_the_health_check_is_open_and_it_tells_nothing(url, app):
    app.state.token = "sésame"
    assert (client.get(url).status_code, client.get(url).json()) == (200, {})
    for route in ("predict", "v1/embeddings", "any/prefix/predict"):
        for header in (b"", b"Bearer", b"Bearer other", "Basic sésame".encode(), b"Bearer \xff"):
            reply = client.post(f"{url}/{route}", json={"inputs": "a"}, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    bearing = {"Authorization": "bearer sésame".encode()}
    assert client.post(f"{url}/predict", json={"inputs": "a"}, headers=bearing).status_code == 200
    assert client.get(url, headers=bearing).json()["task"] == "classify"


def test_an_empty_token_does_not_leave_the_server_open(monkeypatch):
    monkeypatch.setenv("RANKYARD_TOKEN", "\n")
    with pytest.raises(RankyardError, match="would admit anyone"):
        server.serve("any", "127.0.0.1", 0)


def test_a_result_has_the_documented_form(url, batcher):
    result = post(url, inputs="the card is lost", top_k=100, id="r-1").json()
    [prediction] = result.pop("predictions")
    assert result == {"format": 1, "id": "r-1", "model": batcher.model.name, "task": "classify"}
    assert sorted(item["label"] for item in prediction["labels"]) == sorted(LABELS)
    assert sum(item["score"] for item in prediction["labels"]) == pytest.approx(1)


def test_concurrent_requests_share_a_batch_and_each_gets_its_own_answer(url, gate, batcher):
    hold(gate, batcher)
    with ThreadPoolExecutor(len(WORDS) + 1) as pool:
        replies = pool.map(lambda word: post(url, inputs=word), WORDS)
        wait_until(lambda: batcher.waiting_inputs == len(WORDS))
        assert client.get(url).status_code == 200
        gate.open.set()
        together = [reply.json()["predictions"][0]["labels"][0]["score"] for reply in replies]
    assert [len(batch) for batch in gate.batches] == [1, len(WORDS)]
    alone = [post(url, inputs=word).json()["predictions"][0]["labels"][0]["score"] for word in WORDS]
    assert together == pytest.approx(alone, abs=1e-5) and len(set(alone)) == len(WORDS)


def test_a_request_that_breaks_the_model_fails_alone(url, gate, batcher):
    hold(gate, batcher)
    with ThreadPoolExecutor(3) as pool:
        replies = pool.map(lambda text: post(url, inputs=text), ["card", "poison", "bank"])
        wait_until(lambda: batcher.waiting_inputs == 3)
        gate.open.set()
        assert [reply.status_code for reply in replies] == [200, 500, 200]
    assert client.get(url).status_code == 200


def test_a_model_that_fails_on_everything_turns_unhealthy(url, gate):
    gate.probe = lambda: 1 / 0
    assert post(url, inputs="poison").status_code == 500
    assert client.get(url).status_code == 503


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "Invalid JSON"),
        (b'{"inputs": "a"', "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (b'{"inputs": "\\ud800"}', "Invalid JSON"),
        (b'{"inputs": "caf\xe9"}', "not UTF-8"),
        (b'["a"]', "The body"),
        (b'{"text": "a"}', "inputs: Field required"),
        (b'{"inputs": []}', "at least 1"),
        (b'{"inputs": [1]}', "inputs.0"),
        (b'{"inputs": null}', "inputs.0"),
        (b'{"inputs": [%s"a"]}' % (b'"a",' * MAX_INPUTS), "at most 256"),
        (b'{"inputs": "a", "top_k": 0}', "top_k"),
        (b'{"inputs": "a", "threshold": 1.5}', "threshold: "),
        (b'{"inputs": "a", "threshold": 0.5}', "threshold is for a multilabel model"),
        (b'{"inputs": ["a", "%s"], "truncate": false}' % (b"a " * 40), "inputs.1 is longer than the model's 32 tokens"),
        (b'{"inputs": "a", "id": "../x"}', "id:"),
        (b'{"inputs": "a", "id": "x\\n"}', "id:"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_bad_requests_get_422(url, body, message):
    reply = client.post(f"{url}/predict", content=body)
    assert reply.status_code == 422 and message in reply.json()["detail"]


def test_a_body_as_other_tools_write_it_reads_as_a_clean_one(url):
    reply = client.post(f"{url}/predict", content='\ufeff{\r\n"inputs": "card", "top_k": 5.0}\r\n'.encode())
    assert reply.json() == post(url, inputs="card").json()


def test_the_size_limit_is_exact_with_or_without_a_stated_length(url):
    full = b'{"inputs": "a"}'.ljust(MAX_BODY_BYTES)
    bodies = [full, full + b" ", iter([full]), iter([full, b" "])]
    assert [client.post(f"{url}/predict", content=body).status_code for body in bodies] == [200, 413, 200, 413]


@pytest.mark.parametrize(("length", "status"), [(10**10, b"413"), (10, b"408")])
def test_a_body_that_never_comes_is_not_waited_for(url, monkeypatch, length, status):
    monkeypatch.setattr(web, "BODY_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length)
        assert connection.recv(100).split()[1] == status


def test_a_classifier_gives_no_embeddings(url):
    reply = client.post(f"{url}/v1/embeddings", json={"model": "any", "input": "a"})
    assert reply.status_code == 400 and "its task is classify" in reply.json()["error"]["message"]


def test_overload_gets_429_and_passes(url, gate, batcher):
    hold(gate, batcher)
    for _ in range(web.MAX_WAITING_INPUTS // MAX_INPUTS):
        last = batcher.submit(PredictRequest(inputs=["a"] * MAX_INPUTS))
    refused = post(url, inputs="a")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    gate.open.set()
    last.result(60)
    assert post(url, inputs="a").status_code == 200


def test_a_path_that_a_shared_listener_passes_on_is_answered(url):
    plain = post(url, inputs="card").json()
    assert post(f"{url}/teams/search", inputs="card").json() == plain
    assert client.get(f"{url}/teams/search/").json()["task"] == "classify"
    assert client.post(f"{url}/teams/search/other", json={"inputs": "card"}).status_code == 404
