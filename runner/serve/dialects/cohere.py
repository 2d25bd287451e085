"""Cohere's POST /v2/rerank."""

import uuid
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ..formats import MAX_BULK_INPUTS, BadRequest, Prediction, StrictBody, bulk_request, parse_body
from . import Exchange, by_relevance, require_reranker

if TYPE_CHECKING:
    from ..model import ServedModel


class _Request(StrictBody):
    query: str
    documents: list[str] = Field(min_length=1, max_length=MAX_BULK_INPUTS)
    model: str | None = None
    top_n: int | None = Field(None, ge=1)
    max_tokens_per_doc: int | None = None
    priority: int | None = None


def rerank(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    """As Cohere does, it always cuts a long document."""
    require_reranker(model)
    asked = parse_body(_Request, body, '{"model": "any", "query": "a question", "documents": ["some text"]}')
    if asked.max_tokens_per_doc is not None and asked.max_tokens_per_doc < model.max_length:
        raise BadRequest(f"max_tokens_per_doc is below the {model.max_length} that this model reads. Leave it out.")

    def reply(predictions: list[Prediction]) -> Any:
        results = [{"index": index, "relevance_score": score} for index, _, score in by_relevance(predictions)]
        return {"id": str(uuid.uuid4()), "results": results[: asked.top_n], "meta": {"api_version": {"version": "2"}}}

    return Exchange(bulk_request(((asked.query, text) for text in asked.documents), truncate=True), reply, "documents")


def error(status: int, message: str) -> Any:
    return {"message": message}
