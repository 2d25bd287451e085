"""Writes predictions.jsonl: a label and a score for each row, in the order of the input."""

import json
import math
import os
from collections.abc import Iterator

import numpy as np
import torch

from ..errors import RankyardError
from .data.cache import prepare_input
from .data.datasets import SentenceDataset
from .model.batch import make_batch
from .model.forward import ForwardPass
from .model_files import label_names
from .session import Session
from .settings import Settings
from .world import World

_BATCHES_PER_ROUND = 100  # Predictions are gathered after each round, so memory stays flat.


def predict(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model = session.open_trained_model()
    fills_mask = not session.known_labels
    if settings.model_def and model.get_output_embeddings() is None:
        fills_mask = False  # A zoo's classifier need not say in its configuration that it is one.
    shards = prepare_input("data", session.vocabulary, settings)
    dataset = SentenceDataset(shards, session.vocabulary, settings.max_length, fills_mask=fills_mask)
    forward = session.forward_pass(model.eval(), is_masked_lm=fills_mask)
    predictions = _predictions(forward, dataset, world, session.micro_batch_size)
    names = label_names(model.config.to_dict())
    rows = ({"file": shard.name, **text} for shard in shards for text in shard.texts())

    unfinished = session.folder / "predictions.jsonl.tmp"
    if world.rank > 0:
        for _ in predictions:  # The other ranks compute their part, and write nothing.
            pass
        return 0
    with unfinished.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row, (label_id, score) in zip(rows, predictions, strict=True):
            if not math.isfinite(score):
                raise RankyardError(
                    f"{row['file']}, line {row['line']}: the score is not finite. Try --precision fp32."
                )
            label = session.vocabulary.tokenizer.decode([label_id]).strip() if fills_mask else names[label_id]
            file.write(json.dumps(row | {"label": label, "score": round(score, 6)}, ensure_ascii=False) + "\n")
    os.rename(unfinished, session.folder / "predictions.jsonl")
    session.write_summary(predictions=len(dataset))
    world.log(f"wrote {len(dataset):,} predictions to predictions.jsonl")
    return 0


@torch.no_grad()
def _predictions(
    forward: ForwardPass, dataset: SentenceDataset, world: World, batch_size: int
) -> Iterator[tuple[int, float]]:
    """Yield each row's best label id and its probability, in the order of the rows. Every rank must iterate over it."""
    round_size = batch_size * world.size * _BATCHES_PER_ROUND
    round_starts = range(0, len(dataset), round_size)
    for round_number, start in enumerate(round_starts, 1):
        rows = np.arange(start, min(start + round_size, len(dataset)))
        rows = rows[world.local_slice(len(rows))]
        best = []
        for n in range(0, len(rows), batch_size):
            batch = make_batch(dataset, rows[n : n + batch_size], 0, world.device).to(world.device)
            best.append(forward.logits(batch).softmax(1).max(1))
        # Reading a result waits for the GPU, so that comes only after all of the round's batches are launched.
        local: list[tuple[int, float]] = []
        for scores, label_ids in best:
            local.extend(zip(label_ids.tolist(), scores.tolist(), strict=True))
        for rank_predictions in world.all_gather(local):
            yield from rank_predictions
        if len(round_starts) > 1:
            world.log(f"step {round_number}/{len(round_starts)}")
