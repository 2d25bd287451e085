"""No client can take much more of the server than its answer needs. Work is counted, and never timed."""

import contextlib
import json
import socket

import httpx
import pytest

from rankyard.runner.bert.data.vocabulary import Vocabulary
from rankyard.runner.bert.model.forward import OptimizedForward
from rankyard.runner.serve import connections, server, web
from rankyard.runner.serve.batching import LONG_REQUEST_CHARACTERS, Batcher
from rankyard.runner.serve.formats import MAX_TAGGED_TOKENS, BadRequest, PredictRequest
from tests.serve.running import serving
from tests.support.rig import wait_until

MEGABYTE = PredictRequest(inputs="!" * 1_000_000)
MANY_PASSES = PredictRequest(inputs="!" * 2 * LONG_REQUEST_CHARACTERS)
HEAD = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"


def before_each_call(monkeypatch, owner, name, watch):
    original = getattr(owner, name)

    def watched(self, argument):
        watch(argument)
        return original(self, argument)

    monkeypatch.setattr(owner, name, watched)


@pytest.fixture
def tokenised(monkeypatch):
    """The number of characters in each call of the tokenizer."""
    sizes = []
    before_each_call(monkeypatch, Vocabulary, "tokenize", lambda texts: sizes.append(sum(map(len, texts))))
    return sizes


@pytest.fixture
def passes(monkeypatch):
    batches = []
    before_each_call(monkeypatch, OptimizedForward, "logits", batches.append)
    return batches


def connect(url):
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)


def send(connection, **request):
    body = json.dumps(request).encode()
    connection.sendall(HEAD % len(body) + body)


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


def test_only_the_beginning_of_a_huge_text_is_tokenised(classifier, tokenised):
    [[found]] = classifier.predict([MEGABYTE])
    assert found["truncated"] and sum(tokenised) < 2000


def test_many_long_texts_are_not_tokenised_at_once(classifier, tokenised):
    [found] = classifier.predict([PredictRequest(inputs=["!" * 4000] * 256)])
    assert len(found) == 256 and max(tokenised) < 40_000


def test_too_much_to_tag_is_refused_without_reading_it_all(tagger, tokenised, passes):
    [refused] = tagger.predict([MEGABYTE])
    assert isinstance(refused, BadRequest) and "over 131,072 tokens" in str(refused)
    assert sum(tokenised) < 1.3 * MAX_TAGGED_TOKENS and passes == []


def test_short_texts_to_tag_are_tokenised_once_and_count_towards_the_limit(tagger, tokenised, passes):
    [refused] = tagger.predict([PredictRequest(inputs=["!" * 30_000] * 5)])
    assert isinstance(refused, BadRequest) and "over 131,072 tokens" in str(refused)
    assert tokenised == passes == []  # Tagging encodes with offsets, which is another call.


def test_the_limit_on_tagging_counts_tokens_and_not_characters(tagger):
    [[found]] = tagger.predict([PredictRequest(inputs=" " * 500_000 + "paris france cat")])
    assert all(each["start"] >= 500_000 for each in found["entities"]) and not found["truncated"]


def test_a_short_request_is_answered_between_the_passes_of_a_long_one(tagger, passes, monkeypatch):
    passes_when_answered = []

    def ask_during_the_first_pass(_):
        if not passes:
            short = batcher.submit(PredictRequest(inputs="paris"))
            short.add_done_callback(lambda _: passes_when_answered.append(len(passes)))

    [alone] = tagger.predict([MANY_PASSES])
    passes.clear()
    before_each_call(monkeypatch, OptimizedForward, "logits", ask_during_the_first_pass)
    with contextlib.closing(Batcher(tagger)) as batcher:
        assert batcher.submit(MANY_PASSES).result(60) == alone
    assert passes_when_answered == [2] and len(passes) > 5


def test_a_request_that_is_given_up_gets_no_further_pass(tagger, passes, monkeypatch):
    replies = []
    before_each_call(monkeypatch, OptimizedForward, "logits", lambda _: wait_until(lambda: replies)[0].cancel())
    with contextlib.closing(Batcher(tagger)) as batcher:
        replies.append(batcher.submit(MANY_PASSES))
    assert replies[0].cancelled() and len(passes) == 1


def test_nothing_is_done_for_clients_that_left(url, gate, batcher, tokenised, passes, monkeypatch):
    replies, submit = [], batcher.submit
    monkeypatch.setattr(batcher, "submit", lambda request: replies.append(submit(request)) or replies[-1])
    gate.open.clear()
    with connect(url) as taken_up, connect(url) as waiting:
        send(taken_up, inputs="card")
        wait_until(lambda: gate.batches)
        send(waiting, inputs="!" * 1_000_000)
        wait_until(lambda: len(replies) == 2)
    wait_until(lambda: all(reply.cancelled() for reply in replies))
    assert batcher.waiting_inputs == 0
    gate.open.set()
    batcher.close()
    assert len(gate.batches) == 1 and tokenised == passes == []


def test_silent_connections_are_closed_and_the_health_check_recovers(app, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 8)
    monkeypatch.setattr(connections, "HEADER_SECONDS", 60)
    with serving(app) as url, httpx.Client(timeout=60, trust_env=False) as client:
        with contextlib.ExitStack() as held:
            for _ in range(10):
                held.enter_context(connect(url))
            assert client.get(url).status_code == 503
        monkeypatch.setattr(connections, "HEADER_SECONDS", 1)
        with contextlib.ExitStack() as held:
            assert all(map(is_closed, [held.enter_context(connect(url)) for _ in range(10)]))
            assert client.get(url).status_code == 200


@pytest.mark.parametrize("earlier", [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"], ids=["first", "after a reply"])
@pytest.mark.slow
def test_a_header_that_trickles_in_is_cut_off(url, monkeypatch, earlier):
    def is_cut_off():
        try:
            connection.sendall(b"a")
        except ConnectionError:
            return True

    monkeypatch.setattr(connections, "HEADER_SECONDS", 1)
    with connect(url) as connection:
        if earlier:
            connection.sendall(earlier)
            assert b"200 OK" in connection.recv(1000)
        connection.sendall(b"GET / HTTP/1.1\r\nX-Slow: ")
        assert wait_until(is_cut_off, 30)


def test_a_body_that_never_comes_ends_its_connection(url, monkeypatch):
    monkeypatch.setattr(web, "BODY_SECONDS", 0.2)
    with connect(url) as connection:
        connection.sendall(HEAD % 10)
        assert b"408 Request Timeout" in connection.makefile("rb").read()


def test_a_slow_answer_and_a_kept_connection_outlast_the_wait_for_a_header(url, gate, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 1)
    with httpx.Client(timeout=60, trust_env=False) as client, connect(url) as answered_late:
        kept = client.get(url).extensions["network_stream"]
        gate.open.clear()
        send(answered_late, inputs="card")
        with connect(url) as silent:  # It came last, so the others have had as long when it is closed.
            assert is_closed(silent)
        gate.open.set()
        assert b"200 OK" in answered_late.recv(1000)
        assert client.get(url).extensions["network_stream"] is kept
