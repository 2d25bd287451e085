"""The formats of requests and results, which are the same over HTTP and through the queue."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

RESULT_FORMAT = 1
MAX_BODY_BYTES = 1024**2  # The size of the largest SQS message.
MAX_INPUTS = 256
MAX_MASKS = 16

Prediction = dict[str, Any]


class BadRequest(Exception):
    """A request that no retry would help."""


class _RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Text(_RequestModel):
    text: str = Field(description="The text. For fill-mask it holds the model's mask token, such as [MASK].")
    text_pair: str | None = Field(None, description="The second text of a pair.")


def _as_texts(inputs: Any) -> Any:
    items = inputs if isinstance(inputs, list) else [inputs]
    return [{"text": item} if isinstance(item, str) else item for item in items]


class PredictRequest(_RequestModel):
    inputs: Annotated[list[Text], Field(min_length=1, max_length=MAX_INPUTS), BeforeValidator(_as_texts)] = Field(
        description="A text, a `{text, text_pair}` object, or a list of them."
    )
    top_k: int = Field(
        5, ge=1, le=100, strict=False, description="How many labels or tokens to return for each, best first."
    )
    id: str | None = Field(
        None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$", description="Returned as it is. It names a queued result."
    )


def parse_request(body: bytes) -> PredictRequest:
    try:
        return PredictRequest.model_validate_json(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadRequest(f"The body is not UTF-8 (byte {error.start}). Encode it as UTF-8.") from None
    except ValidationError as error:
        sentences = []
        for problem in error.errors()[:5]:
            location = ".".join(str(part) for part in problem["loc"])[:80]
            sentences.append(f"{location or 'The body'}: {problem['msg']}.")
        sentences.append('A request looks like {"inputs": ["some text"], "top_k": 5}.')
        raise BadRequest(" ".join(sentences)) from None


def result_json(request_id: str | None, model: str, task: str, predictions: list[Prediction]) -> bytes:
    result = {"format": RESULT_FORMAT, "id": request_id, "model": model, "task": task, "predictions": predictions}
    return json.dumps(result, separators=(",", ":")).encode()
