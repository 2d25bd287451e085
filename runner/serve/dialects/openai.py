"""OpenAI's POST /v1/embeddings and GET /v1/models."""

import base64
import struct
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ..formats import MAX_BULK_INPUTS, BadRequest, Prediction, StrictBody, bulk_request, parse_body, require_dimensions
from . import Exchange, require_embedder

if TYPE_CHECKING:
    from ..model import ServedModel


def _as_strings(given: Any) -> Any:
    items = given if isinstance(given, list) else [given]
    if any(isinstance(item, int | list) for item in items):
        raise BadRequest(
            "input holds token ids, which mean other words to this model than to OpenAI's. Send the text. "
            "In LangChain, that is OpenAIEmbeddings(check_embedding_ctx_length=False)."
        )
    return items


class _Request(StrictBody):
    input: Annotated[list[str], Field(min_length=1, max_length=MAX_BULK_INPUTS), BeforeValidator(_as_strings)]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None
    # These two are not OpenAI's.
    truncate: bool | None = None
    input_type: Literal["query", "document"] | None = None


def embeddings(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    require_embedder(model)
    asked = parse_body(_Request, body, '{"model": "any", "input": ["some text"]}')
    require_dimensions(asked.dimensions, model.dimensions)
    may_cut = truncate if asked.truncate is None else asked.truncate

    def reply(predictions: list[Prediction]) -> Any:
        data = []
        for index, prediction in enumerate(predictions):
            vector = prediction["embedding"]
            if asked.encoding_format == "base64":
                vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
            if may_cut:
                data[-1]["truncated"] = prediction["truncated"]
        tokens = sum(prediction["tokens"] for prediction in predictions)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": model.name, "usage": usage}

    texts = ((text, None) for text in asked.input)
    return Exchange(bulk_request(texts, truncate=may_cut, side=asked.input_type), reply, "input")


def models(model: "ServedModel") -> Any:
    return {"object": "list", "data": [{"id": model.name, "object": "model", "created": 0, "owned_by": "rankyard"}]}


def error(status: int, message: str) -> Any:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
