"""Other servers' real clients, against this one."""

import contextlib
import math

import cohere
import httpx
import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from langchain_openai import OpenAIEmbeddings
from sentence_transformers import CrossEncoder, SentenceTransformer

from rankyard.runner.serve.batching import Batcher
from rankyard.runner.serve.loading import load
from rankyard.runner.serve.web import create_app
from tests.serve.models import MAX_LENGTH, change_json, save_model
from tests.serve.running import serving

TEXTS = ["the card is lost", "a cat", "hello world"]
LONG = "the river " * MAX_LENGTH


@contextlib.contextmanager
def served(folder, **options):
    app = create_app(**options)
    app.state.batcher = batcher = Batcher(load(str(folder), "team/model"))
    with contextlib.closing(batcher), serving(app) as url:
        yield url


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("embedder"), "bert", "embed")
    (folder / "config_sentence_transformers.json").write_text('{"prompts": {"query": "what ", "document": "book "}}')
    with served(folder, token="secret", truncate=True) as url:
        yield url, SentenceTransformer(str(folder), device="cpu")


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("reranker"), "bert", "reranker")
    change_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    with served(folder) as url:
        yield url, CrossEncoder(str(folder), device="cpu").predict([("my card", text) for text in [*TEXTS, LONG]])


def call(url, body=None, token="secret"):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.request("POST" if body else "GET", url, json=body, headers=headers, trust_env=False, timeout=60)


def assert_near(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_langchain_embeds_many_and_long_texts_and_is_told_which_setting_to_change(embedder):
    url, peer = embedder
    texts = [f"cat {n}" for n in range(299)] + [LONG]
    client = OpenAIEmbeddings(base_url=f"{url}/v1", api_key="secret", check_embedding_ctx_length=False)
    assert_near(client.embed_documents(texts), peer.encode_document(texts))
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.client.create(model="any", input=[[15339, 1917]])


def test_openais_client_lists_the_model_and_sends_2048_queries(embedder):
    url, peer = embedder
    with openai.OpenAI(base_url=f"{url}/v1", api_key="secret") as client:
        assert [each.id for each in client.models.list()] == ["team/model"]
        reply = client.embeddings.create(model="any", input=["a cat"] * 2048, extra_body={"input_type": "query"})
    assert_near([each.embedding for each in reply.data], peer.encode_query(["a cat"]).repeat(2048, 0))
    [own] = call(f"{url}/predict", {"inputs": "a cat", "as": "query"}).json()["predictions"]
    assert_near(own["embedding"], reply.data[0].embedding)


@pytest.mark.parametrize("path", ["", "/embed"])
def test_the_hubs_client_embeds_with_a_prompt(path, embedder, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    url, peer = embedder
    client = InferenceClient(url + path, token="secret", provider="hf-inference")
    assert_near(client.feature_extraction(TEXTS[0], normalize=False), peer.encode_document(TEXTS[:1]))
    assert_near(
        client.feature_extraction(TEXTS, prompt_name="query"), peer.encode_query(TEXTS, normalize_embeddings=True)
    )
    assert client.health_check(url) and client.get_endpoint_info(model=url)["model_type"] == {
        "embedding": {"pooling": "cls"}
    }


def test_coheres_client_reranks(reranker):
    url, logits = reranker
    with cohere.ClientV2(api_key="unused", base_url=url) as client:
        results = client.rerank(model="any", query="my card", documents=[*TEXTS, LONG], top_n=3).results
        with pytest.raises(cohere.BadRequestError, match="documents"):
            client.rerank(model="any", query="my card", documents=[])
    assert [each.index for each in results] == np.argsort(-logits)[:3].tolist()
    assert_near(
        [each.relevance_score for each in results], [1 / (1 + math.exp(-logits[each.index])) for each in results]
    )


def test_rerank_gives_raw_scores_and_texts_and_cuts_only_if_asked(reranker):
    url, logits = reranker
    body = {"query": "my card", "texts": [*TEXTS, LONG], "raw_scores": True, "return_text": True}
    refused = call(f"{url}/rerank", body)
    assert (refused.status_code, refused.json()["error_type"]) == (
        422,
        "Validation",
    ) and "texts.3 is longer" in refused.text
    found = call(f"{url}/behind/a/balancer/rerank", body | {"truncate": True}).json()
    assert [each["text"] for each in found] == [body["texts"][n] for n in np.argsort(-logits)]
    assert_near([each["score"] for each in found], sorted(logits, reverse=True))


def test_a_model_is_not_asked_for_what_it_cannot_give(embedder, reranker):
    two_texts = call(f"{reranker[0]}/predict", {"inputs": ["my card", "a cat"]})
    assert two_texts.status_code == 422 and "text_pair" in two_texts.text
    assert "gives no embeddings" in call(f"{reranker[0]}/embed", {"inputs": "a"}).json()["error"]
    assert "is no reranker" in call(f"{embedder[0]}/v2/rerank", {"query": "a", "documents": ["b"]}).json()["message"]


def test_metrics_count_requests_and_only_health_is_open(embedder):
    url, _ = embedder

    def metrics():
        lines = (line.split() for line in call(f"{url}/metrics").text.splitlines() if line[0] != "#")
        return {name: float(value) for name, value in lines}

    before = metrics()
    assert [call(f"{url}/embed", {"inputs": inputs}).status_code for inputs in (TEXTS, [])] == [200, 422]
    grown = {name: value - before.get(name, 0) for name, value in metrics().items()}
    assert grown['te_request_success{method="batch"}'] == grown['te_request_failure{err="validation"}'] == 1
    assert grown['te_request_duration_bucket{le="+Inf"}'] == grown["te_request_duration_count"] == 1
    statuses = [call(url + path, token="other").status_code for path in ("/health", "/info", "/metrics", "/v1/models")]
    assert statuses == [200, 401, 401, 401]
