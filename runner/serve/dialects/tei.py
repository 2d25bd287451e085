"""POST /embed, POST /rerank and GET /info, as in Hugging Face's text-embeddings-inference."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ... import __version__
from ..formats import MAX_BULK_INPUTS, Prediction, StrictBody, bulk_request, parse_body, require_dimensions
from . import Exchange, by_relevance, require_embedder, require_reranker

if TYPE_CHECKING:
    from ..model import ServedModel

_Texts = Annotated[list[str], Field(min_length=1, max_length=MAX_BULK_INPUTS)]


class _Request(StrictBody):
    truncate: bool | None = None
    truncation_direction: Literal["Right", "right"] | None = None

    def may_cut(self, by_default: bool) -> bool:
        return by_default if self.truncate is None else self.truncate


class _Embed(_Request):
    inputs: Annotated[_Texts, BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
    normalize: bool = True
    prompt_name: Literal["query", "document", "passage"] | None = None
    dimensions: int | None = None


class _Rerank(_Request):
    query: str
    texts: _Texts
    raw_scores: bool = False
    return_text: bool = False


def embed(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    require_embedder(model)
    asked = parse_body(_Embed, body, '{"inputs": ["some text"]}')
    require_dimensions(asked.dimensions, model.dimensions)

    def reply(predictions: list[Prediction]) -> Any:
        vectors = [each["embedding"] for each in predictions]
        return list(map(_normalized, vectors)) if asked.normalize else vectors

    side = "document" if asked.prompt_name == "passage" else asked.prompt_name
    texts = ((text, None) for text in asked.inputs)
    return Exchange(bulk_request(texts, truncate=asked.may_cut(truncate), side=side), reply)


def _normalized(vector: list[float]) -> list[float]:
    length = math.hypot(*vector) or 1
    return vector if abs(length - 1) < 1e-6 else [round(value / length, 8) for value in vector]


def rerank(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    require_reranker(model)
    asked = parse_body(_Rerank, body, '{"query": "a question", "texts": ["some text"]}')

    def reply(predictions: list[Prediction]) -> Any:
        return [
            {"index": index, "score": logit if asked.raw_scores else score}
            | ({"text": asked.texts[index]} if asked.return_text else {})
            for index, logit, score in by_relevance(predictions)
        ]

    pairs = ((asked.query, text) for text in asked.texts)
    return Exchange(bulk_request(pairs, truncate=asked.may_cut(truncate)), reply, "texts")


def embed_or_rerank(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    """POST /, to which huggingface_hub's client sends."""
    return (rerank if model.scores_pairs else embed)(body, model, truncate)


def info(model: "ServedModel", truncate: bool, max_waiting: int) -> Any:
    labels = {"id2label": dict(enumerate(model.labels)), "label2id": {name: n for n, name in enumerate(model.labels)}}
    kind = "reranker" if model.scores_pairs else "classifier"
    return {
        "model_id": model.name,
        "model_sha": None,
        "model_dtype": {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}.get(model.precision, model.precision),
        "model_type": {"embedding": {"pooling": model.pooling}} if model.pooling else {kind: labels},
        "max_concurrent_requests": max_waiting,
        "max_input_length": model.max_length,
        "max_batch_tokens": model.max_tokens,
        "max_client_batch_size": MAX_BULK_INPUTS,
        "auto_truncate": truncate,
        "tokenization_workers": 1,
        "version": __version__,
    }


def error(status: int, message: str) -> Any:
    kind = {429: "Overloaded", 500: "Backend", 503: "Unhealthy"}.get(status, "Validation")
    return {"error": message, "error_type": kind}
