"""Loss and accuracy over a data set, each row of which is counted exactly once on any number of ranks."""

import math
import threading
import time
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..errors import RankyardError
from .data.cache import prepare_input
from .data.chance import key_for
from .data.datasets import Dataset
from .model.batch import make_batch
from .model.network import Network
from .session import Session
from .settings import Settings
from .world import World

_MASKS = key_for("evaluation")  # The same for every run and step, so that their scores can be compared.
_PROGRESS_SECONDS = 15


def evaluate(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model = session.open_trained_model()
    data = session.dataset(prepare_input("data", session.vocabulary, settings), model)
    network = session.network(model, is_masked_lm=settings.task == "mlm")
    result = score(network, data, world, session.rows_per_pass, threading.Event())
    assert result is not None  # Nothing sets that event.
    session.write_summary(eval=result)
    world.say(describe(result))
    return 0


@torch.no_grad()
def score(network: Network, data: Dataset, world: World, size: int, stopping: threading.Event) -> dict[str, Any] | None:
    """None if `stopping` was set on any rank before it had finished."""
    was_training = network.model.training
    network.model.eval()
    mine = range(len(data))[world.share(len(data))]
    loss, right = torch.zeros(2, dtype=torch.float64, device=world.device)
    targets = rows = 0
    reported = time.monotonic()
    for first in mine[::size]:
        if stopping.is_set():
            break
        batch = make_batch(data, np.arange(first, min(first + size, mine.stop)), _MASKS, world.device).to(world.device)
        logits = network.logits(batch)
        loss += functional.cross_entropy(logits, batch.labels, reduction="sum")
        right += (logits.argmax(1) == batch.labels).sum()
        targets, rows = targets + batch.targets, rows + len(batch.ids)
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            world.say(f"evaluating: {rows / len(mine):.0%}")
    network.model.train(was_training)
    total_loss, total_right, targets, rows = np.sum(
        world.gather([loss.item(), right.item(), targets, rows]), 0
    ).tolist()
    if rows < len(data):
        return None
    if not math.isfinite(total_loss):
        raise RankyardError(f"The evaluation loss is {total_loss}, which is not finite. Try --precision fp32.")
    return {"loss": total_loss / max(targets, 1), "accuracy": total_right / max(targets, 1), "examples": int(rows)}


def describe(result: dict[str, Any]) -> str:
    return f"eval loss {result['loss']:.4f}  accuracy {result['accuracy']:.4f}  on {result['examples']:,} examples"
