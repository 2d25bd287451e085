"""POST /v1/embeddings, through OpenAI's own client."""

import httpx
import openai
import pytest

from rankyard.runner.serve.formats import MAX_BULK_BYTES
from rankyard.runner.serve.loading import load
from tests.serve.models import MAX_LENGTH

TEXTS = ["the card is lost", "a cat", "hello"]
LONG = "the river " * MAX_LENGTH


@pytest.fixture(scope="module")
def model(embedder_folder):
    return load(str(embedder_folder), "team/vectors")


@pytest.fixture
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) as made:
        yield made


def predicted(url, inputs):
    reply = httpx.post(f"{url}/predict", json={"inputs": inputs}, timeout=60, trust_env=False)
    return [pytest.approx(each["embedding"], abs=1e-6) for each in reply.json()["predictions"]]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 32, "user": "someone"}])
def test_a_list_gets_the_vectors_of_predict_in_order(client, url, options):
    reply = client.embeddings.create(model="any", input=TEXTS, **options)
    assert [each.embedding for each in reply.data] == predicted(url, TEXTS)
    assert [(each.object, each.index) for each in reply.data] == [("embedding", n) for n in range(3)]
    assert (reply.object, reply.model) == ("list", "team/vectors")
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == 6 + 4 + 3


def test_one_string_gets_one_vector_in_base64_if_asked(client, url):
    [decoded] = client.embeddings.create(model="any", input="a cat").data
    [encoded] = client.embeddings.create(model="any", input="a cat", encoding_format="base64").data
    assert [decoded.embedding] == predicted(url, "a cat")
    assert isinstance(encoded.embedding, str)


def test_a_long_text_is_cut_only_when_asked_and_is_then_marked(client, url):
    with pytest.raises(openai.BadRequestError, match=r"input\.1 is longer than the model.*32 tokens.*truncate"):
        client.embeddings.create(model="any", input=["a", LONG])
    reply = client.embeddings.create(model="any", input=["a", LONG], extra_body={"truncate": True})
    assert [each.truncated for each in reply.data] == [False, True]
    assert [each.embedding for each in reply.data] == predicted(url, ["a", LONG])
    assert reply.usage.total_tokens == 3 + MAX_LENGTH


def test_what_cannot_be_honoured_is_refused_in_openais_form(client):
    for options, message in [
        ({"input": [1, 2]}, "token ids"),
        ({"input": [[1, 2], [3]]}, "token ids"),
        ({"input": "a", "dimensions": 8}, "dimensions is 8, but this model's vectors have 32"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": []}, "at least 1"),
        ({"input": None}, "input.0"),
        ({"input": ["a"] * 2049}, "at most 2048"),
        ({"input": "a", "extra_body": {"prompt": "query"}}, "prompt"),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            client.embeddings.create(model="any", **options)
        assert refusal.value.type == "invalid_request_error" and message in refusal.value.body["message"]


def test_other_errors_have_that_form_too(client, app):
    def failure(text):
        with pytest.raises(openai.APIStatusError) as refusal:
            client.embeddings.create(model="any", input=text)
        return refusal.value.status_code, refusal.value.type

    assert failure("a" * MAX_BULK_BYTES) == (413, "invalid_request_error")
    assert failure("poison") == (500, "server_error")
    app.state.batcher = None
    assert failure("a") == (503, "server_error")
