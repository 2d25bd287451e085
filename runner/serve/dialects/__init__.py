"""The formats of other servers, so that their clients work with this one."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ..formats import BadRequest, Prediction, PredictRequest

if TYPE_CHECKING:
    from ..model import ServedModel


class Exchange(NamedTuple):
    """A request in our own form, and what makes the reply's JSON from its predictions."""

    request: PredictRequest
    reply: Callable[[list[Prediction]], Any]
    inputs_key: str = "inputs"  # What the client calls its texts.


def require_embedder(model: "ServedModel") -> None:
    if model.task != "embed":
        raise BadRequest(
            f"The model {model.name} gives no embeddings, as its task is {model.task}. Use POST /predict, or serve "
            "its encoder with --task embed, or on a stack service.modelTask: embed."
        )


def require_reranker(model: "ServedModel") -> None:
    if not model.scores_pairs:
        raise BadRequest(f"The model {model.name} is no reranker, as its task is {model.task}. Use POST /predict.")


def by_relevance(predictions: list[Prediction]) -> list[tuple[int, float, float]]:
    """Each one's index, logit and probability, best first."""
    logits = sorted(enumerate(each["logit"] for each in predictions), key=lambda pair: -pair[1])
    return [(index, logit, 1 / (1 + math.exp(min(-logit, 700)))) for index, logit in logits]
