"""The formats of requests and results, which are the same over HTTP and through the queue."""

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

RESULT_FORMAT = 1
MAX_BODY_BYTES = 1024**2  # The size of the largest SQS message.
MAX_INPUTS = 256
# The limits of the routes that other servers' clients use.
MAX_BULK_BYTES, MAX_BULK_INPUTS = 8 * 1024**2, 2048
MAX_TAGGED_TOKENS = MAX_INPUTS * 512  # A text to tag is never cut. This is as much work as any other request can be.
_ID = "[A-Za-z0-9][A-Za-z0-9._-]{0,127}"

Prediction = dict[str, Any]


class BadRequest(Exception):
    """A request that no retry would help."""


class BadInput(BadRequest):
    """The model cannot take one of a request's inputs."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(f"inputs.{index} {problem}")
        self.index, self.problem = index, problem


class StrictBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


Body = TypeVar("Body", bound=StrictBody)


class Text(StrictBody):
    text: str = Field(description="The text. For fill-mask it holds the model's mask token, such as [MASK].")
    text_pair: str | None = Field(None, description="The second text of a pair.")


def _as_texts(inputs: Any) -> Any:
    items = inputs if isinstance(inputs, list) else [inputs]
    return [{"text": item} if isinstance(item, str) else item for item in items]


class PredictRequest(StrictBody):
    inputs: Annotated[list[Text], Field(min_length=1, max_length=MAX_INPUTS), BeforeValidator(_as_texts)] = Field(
        description="A text, a `{text, text_pair}` object, or a list of them."
    )
    top_k: int = Field(
        5, ge=1, le=100, strict=False, description="How many labels or tokens to return for each, best first."
    )
    threshold: float | None = Field(None, ge=0, le=1, description="For multilabel: the score that chooses a label.")
    truncate: bool = Field(True, description="Cut a text that is longer than the model reads. Else it is refused.")
    side: Literal["query", "document"] | None = Field(None, alias="as", description="For embed: what the texts are.")
    id: str | None = Field(None, pattern=f"^{_ID}$", description="Returned as it is. It names a queued result.")

    @property
    def characters(self) -> int:
        return sum(len(each.text) + len(each.text_pair or "") for each in self.inputs)


def bulk_request(texts: Iterable[tuple[str, str | None]], *, truncate: bool, side: str | None = None) -> PredictRequest:
    """For texts or pairs that another format has checked already."""
    inputs = [Text(text=text, text_pair=pair) for text, pair in texts]
    return PredictRequest(inputs=inputs[:1], truncate=truncate).model_copy(update={"inputs": inputs, "side": side})


def require_dimensions(asked: int | None, own: int) -> None:
    if asked not in (None, own):
        # Only a model that was trained for it keeps its meaning in the start of a vector, and its files do not say.
        raise BadRequest(f"dimensions is {asked}, but this model's vectors have {own}. Leave it out.")


def parse_request(body: bytes) -> PredictRequest:
    return parse_body(PredictRequest, body, '{"inputs": ["some text"], "top_k": 5}')


def parse_body(kind: type[Body], body: bytes, example: str) -> Body:
    try:
        return kind.model_validate_json(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BadRequest(f"The body is not UTF-8 (byte {error.start}). Encode it as UTF-8.") from None
    except ValidationError as error:
        sentences = []
        for problem in error.errors()[:5]:
            location = ".".join(str(part) for part in problem["loc"])[:80]
            sentences.append(f"{location or 'The body'}: {problem['msg']}.")
        sentences.append(f"A request looks like {example}.")
        raise BadRequest(" ".join(sentences)) from None


def result_of(request_id: str | None, model: str, task: str, predictions: list[Prediction]) -> dict[str, Any]:
    return {"format": RESULT_FORMAT, "id": request_id, "model": model, "task": task, "predictions": predictions}


def result_json(request_id: str | None, model: str, task: str, predictions: list[Prediction]) -> bytes:
    return json.dumps(result_of(request_id, model, task, predictions), separators=(",", ":")).encode()


def id_in(body: bytes) -> str | None:
    """The id of a request that is faulty in some other way."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        if found := re.fullmatch(_ID, json.loads(body)["id"]):
            return found[0]
    return None


def error_json(request_id: str, error: str) -> bytes:
    return json.dumps({"format": RESULT_FORMAT, "id": request_id, "error": error}, separators=(",", ":")).encode()
