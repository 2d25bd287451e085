"""Turns texts into predictions, many at a time. Only one thread may use a Predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..bert.model_files import NOTES_KEY, longest_input
from .formats import MAX_MASKS, BadRequest, Prediction, PredictRequest, Text

# One forward pass, padding included. These bound memory whatever the requests hold.
_MOST_TOKENS, _MOST_ROWS = 8192, 64


@dataclass
class _Row:
    ids: list[int]
    type_ids: list[int]
    top_k: int
    prediction: Prediction = field(default_factory=dict)


class Predictor:
    def __init__(self, name: str, task: str, network: Any, tokenizer: Any) -> None:
        self.name, self.task = name, task
        self._network, self._device = network, network.device
        self._mask_token, self._mask_id = tokenizer.mask_token, tokenizer.mask_token_id
        self._pad_id = tokenizer.pad_token_id or 0
        self._uses_type_ids = "token_type_ids" in tokenizer.model_input_names
        config = network.config.to_dict()
        self._max_length = min(filter(None, [tokenizer.model_max_length, longest_input(config)]))
        if task == "classify":  # Cut texts as training did, so that `rankyard predict` gives the same labels.
            self._max_length = config.get(NOTES_KEY, {}).get("max_length", self._max_length)
        # The Rust tokenizer itself: its Python wrapper costs more than a small model's forward pass.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Tensor cores, which every GPU that ECS offers has. Softmax stays in fp32.
        self._half = self._device.type == "cuda"
        self._masked = torch.empty(0)
        if task == "mlm":
            network.base_model.register_forward_hook(self._keep_masked_positions)

    def predict(self, requests: Sequence[PredictRequest]) -> list[list[Prediction] | BadRequest]:
        """Each request's predictions in the order of its inputs, or else why it has none."""
        answers: list[list[Prediction] | BadRequest] = []
        rows: list[_Row] = []
        for request in requests:
            try:
                own = [self._encode(text, index, request.top_k) for index, text in enumerate(request.inputs)]
            except BadRequest as error:
                answers.append(error)
            else:
                answers.append([row.prediction for row in own])
                rows += own
        for batch in _similar_lengths(rows):
            self._fill_in(batch)
        return answers

    def probe(self) -> None:
        """Raises unless the model still works."""
        self.predict([PredictRequest(inputs=[Text(text=self._mask_token or "a")])])

    def _encode(self, text: Text, index: int, top_k: int) -> _Row:
        encoding = self._tokenizer.encode(text.text, text.text_pair)
        row = _Row(encoding.ids, encoding.type_ids, top_k, {"truncated": len(encoding) > self._max_length})
        if row.prediction["truncated"]:
            kept = _kept_positions(encoding.sequence_ids, self._max_length)
            row.ids, row.type_ids = [row.ids[i] for i in kept], [row.type_ids[i] for i in kept]
        if self.task == "mlm":
            written = (text.text + " " + (text.text_pair or "")).count(self._mask_token)
            if not 1 <= written <= MAX_MASKS:
                raise BadRequest(f"inputs.{index} holds {written} {self._mask_token}, but needs 1 to {MAX_MASKS}.")
            if row.ids.count(self._mask_id) < written:
                raise BadRequest(
                    f"inputs.{index} has a {self._mask_token} past the model's {self._max_length} tokens. Shorten it."
                )
        return row

    def _keep_masked_positions(self, _module: Any, _inputs: Any, output: Any) -> None:
        """Between the encoder and the vocabulary head, which would otherwise score every position."""
        output.last_hidden_state = output.last_hidden_state[self._masked].unsqueeze(0)

    @torch.inference_mode()
    def _scores(self, rows: list[_Row]) -> torch.Tensor:
        """Probabilities: a line for each row, or for each mask."""
        width = max(len(row.ids) for row in rows)

        def padded(lines: list[list[int]], filler: int) -> torch.Tensor:
            return torch.tensor([line + [filler] * (width - len(line)) for line in lines], device=self._device)

        inputs = {
            "input_ids": padded([row.ids for row in rows], self._pad_id),
            "attention_mask": padded([[1] * len(row.ids) for row in rows], 0),
        }
        if self._uses_type_ids:
            inputs["token_type_ids"] = padded([row.type_ids for row in rows], 0)
        if self.task == "mlm":
            self._masked = inputs["input_ids"] == self._mask_id
        with torch.autocast("cuda", torch.float16, enabled=self._half):
            logits: torch.Tensor = self._network(**inputs).logits.float()
        if self.task == "mlm":
            return logits[0].softmax(-1)
        kind = self._network.config.problem_type
        if kind == "regression":
            return logits
        return logits.sigmoid() if kind == "multi_label_classification" or logits.shape[1] == 1 else logits.softmax(-1)

    def _fill_in(self, rows: list[_Row]) -> None:
        scores = self._scores(rows)
        best = scores.topk(min(max(row.top_k for row in rows), scores.shape[1]))
        if not best.values.isfinite().all():
            raise ArithmeticError("the model's scores are not finite")
        lines = (
            list(zip(*pair, strict=True)) for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        )
        for row in rows:
            if self.task == "mlm":
                row.prediction["masks"] = [
                    [{"token": self._tokenizer.decode([i], False), "score": p} for i, p in next(lines)[: row.top_k]]
                    for _ in range(row.ids.count(self._mask_id))
                ]
            else:
                names = self._network.config.id2label
                row.prediction["labels"] = [{"label": names[i], "score": p} for i, p in next(lines)[: row.top_k]]


def _kept_positions(owners: list[int | None], max_length: int) -> list[int]:
    """Cut the end of the longer text first. `owners` says which text each token is from; special tokens have none.

    The tokenizer's own truncation also builds every pairing of the pieces cut off: gigabytes, for two long texts.
    """
    special, *texts = ([i for i, owner in enumerate(owners) if owner == which] for which in (None, 0, 1))
    shorter, longer = sorted(texts, key=len)
    room = max_length - len(special)
    shorter = shorter[: room // 2]
    return sorted(special + shorter + longer[: room - len(shorter)])


def _similar_lengths(rows: list[_Row]) -> Iterator[list[_Row]]:
    """Batches in which one long text does not pad many short ones."""
    batch: list[_Row] = []
    real = 0
    for row in sorted(rows, key=lambda row: len(row.ids)):
        padded = (len(batch) + 1) * len(row.ids)
        if batch and (len(batch) == _MOST_ROWS or padded > min(_MOST_TOKENS, 2 * (real + len(row.ids)) + 256)):
            yield batch
            batch, real = [], 0
        batch.append(row)
        real += len(row.ids)
    if batch:
        yield batch
