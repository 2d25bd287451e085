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
from .data.datasets import Dataset
from .data.rng import derive_seed
from .model.batch import make_batch
from .model.forward import ForwardPass
from .session import Session
from .settings import Settings
from .world import World

_MASK_SEED = derive_seed("evaluation")  # The same for every run and step, so that their scores can be compared.
_PROGRESS_SECONDS = 15


def evaluate(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model = session.open_trained_model()
    dataset = session.dataset(prepare_input("data", session.vocabulary, settings), model)
    forward = session.forward_pass(model, is_masked_lm=settings.task == "mlm")
    result = evaluate_dataset(forward, dataset, world, session.micro_batch_size, threading.Event())
    assert result is not None  # Nothing sets that event.
    session.write_summary(eval=result)
    world.log(format_result(result))
    return 0


@torch.no_grad()
def evaluate_dataset(
    forward: ForwardPass, dataset: Dataset, world: World, batch_size: int, stopping: threading.Event
) -> dict[str, Any] | None:
    """The loss, accuracy and number of examples, or None if `stopping` cut any rank short. Every rank must call it."""
    was_training = forward.model.training
    forward.model.eval()
    local_rows = range(len(dataset))[world.local_slice(len(dataset))]
    loss, correct = torch.zeros(2, dtype=torch.float64, device=world.device)
    targets = examples = 0
    reported_at = time.monotonic()
    for start in local_rows[::batch_size]:
        if stopping.is_set():
            break
        rows = np.arange(start, min(start + batch_size, local_rows.stop))
        batch = make_batch(dataset, rows, _MASK_SEED, world.device).to(world.device)
        logits = forward.logits(batch)
        loss += functional.cross_entropy(logits, batch.labels, reduction="sum")
        correct += (logits.argmax(1) == batch.labels).sum()
        targets += batch.num_targets
        examples += len(rows)
        if time.monotonic() - reported_at > _PROGRESS_SECONDS:
            reported_at = time.monotonic()
            world.log(f"evaluating: {examples / len(local_rows):.0%}")
    forward.model.train(was_training)

    by_rank = world.all_gather([loss.item(), correct.item(), targets, examples])
    total_loss, total_correct, total_targets, total_examples = np.sum(by_rank, 0).tolist()
    if total_examples < len(dataset):
        return None
    if not math.isfinite(total_loss):
        raise RankyardError(f"The evaluation loss is {total_loss}, which is not finite. Try --precision fp32.")
    divisor = max(total_targets, 1)
    return {"loss": total_loss / divisor, "accuracy": total_correct / divisor, "examples": int(total_examples)}


def format_result(result: dict[str, Any]) -> str:
    return f"eval loss {result['loss']:.4f}  accuracy {result['accuracy']:.4f}  on {result['examples']:,} examples"
