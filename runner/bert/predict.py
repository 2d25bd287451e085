"""Writes predictions.jsonl: a label and a score for each row, in the order of the input."""

import json
import math
import os
from collections.abc import Iterator

import numpy as np
import torch

from ..errors import RankyardError
from .data.cache import prepare_input
from .data.datasets import Sentences
from .model.batch import make_batch
from .model.network import Network
from .model_files import label_names
from .session import Session
from .settings import Settings
from .world import World

_PASSES_PER_ROUND = 100  # Ranks hand their answers in after each round, so memory stays flat.


def predict(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model = session.open_trained_model()
    if settings.model_def:
        fills_mask = model.get_output_embeddings() is not None and not session.known_labels
    else:
        fills_mask = not session.known_labels
    shards = prepare_input("data", session.vocabulary, settings)
    data = Sentences(shards, session.vocabulary, settings.max_length, fills_mask=fills_mask)
    answers = _answers(session.network(model.eval(), is_masked_lm=fills_mask), data, world, session.rows_per_pass)
    names = label_names(model.config.to_dict())
    rows = ({"file": shard.name, **text} for shard in shards for text in shard.texts())

    unfinished = session.folder / "predictions.jsonl.tmp"
    if world.rank > 0:
        for _ in answers:
            pass
        return 0
    with unfinished.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row, (number, score) in zip(rows, answers, strict=True):
            if not math.isfinite(score):
                raise RankyardError(
                    f"{row['file']}, line {row['line']}: the score is not finite. Try --precision fp32."
                )
            label = session.vocabulary.tokenizer.decode([number]).strip() if fills_mask else names[number]
            file.write(json.dumps(row | {"label": label, "score": round(score, 6)}, ensure_ascii=False) + "\n")
    os.rename(unfinished, session.folder / "predictions.jsonl")
    session.write_summary(predictions=len(data))
    world.say(f"wrote {len(data):,} predictions to predictions.jsonl")
    return 0


@torch.no_grad()
def _answers(network: Network, data: Sentences, world: World, size: int) -> Iterator[tuple[int, float]]:
    """Every rank's answers, in order: the best label's number and its probability."""
    rounds = range(0, len(data), size * world.size * _PASSES_PER_ROUND)
    for done, first in enumerate(rounds, 1):
        rows = np.arange(first, min(first + rounds.step, len(data)))
        rows = rows[world.share(len(rows))]
        batches = (make_batch(data, rows[n : n + size], 0, world.device) for n in range(0, len(rows), size))
        best = [network.logits(batch.to(world.device)).softmax(1).max(1) for batch in batches]
        mine = [pair for scores, numbers in best for pair in zip(numbers.tolist(), scores.tolist(), strict=True)]
        for answers in world.gather(mine):
            yield from answers
        if len(rounds) > 1:
            world.say(f"step {done}/{len(rounds)}")
