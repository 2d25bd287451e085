"""Turns texts into predictions, many at a time. Only one thread may use a Predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..bert.model_files import NOTES_KEY, longest_input
from .formats import MAX_MASKS, BadRequest, Prediction, PredictRequest, Text

# The limits of one forward pass, padding included. They bound memory whatever the requests hold.
_MAX_BATCH_TOKENS = 8192
_MAX_BATCH_ROWS = 64


@dataclass
class _EncodedInput:
    ids: list[int]
    type_ids: list[int]
    top_k: int
    prediction: Prediction = field(default_factory=dict)


class Predictor:
    def __init__(self, name: str, task: str, model: Any, tokenizer: Any) -> None:
        self.name, self.task = name, task
        self._model, self._device = model, model.device
        self._mask_token, self._mask_id = tokenizer.mask_token, tokenizer.mask_token_id
        self._pad_id = tokenizer.pad_token_id or 0
        self._uses_type_ids = "token_type_ids" in tokenizer.model_input_names
        config = model.config.to_dict()
        limits = [tokenizer.model_max_length, longest_input(config)]
        self._max_length = min(limit for limit in limits if limit)
        if task == "classify":  # Cut texts as training did, so that `rankyard predict` gives the same labels.
            self._max_length = config.get(NOTES_KEY, {}).get("max_length", self._max_length)
        # Use the Rust tokenizer directly, as its Python wrapper costs more than a small model's forward pass.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Every GPU that ECS offers has tensor cores for fp16. Softmax stays in fp32.
        self._half = self._device.type == "cuda"
        self._masked = torch.empty(0)
        if task == "mlm":
            model.base_model.register_forward_hook(self._keep_masked_positions)

    def predict(self, requests: Sequence[PredictRequest]) -> list[list[Prediction] | BadRequest]:
        """For each request, its predictions in the order of its inputs, or the error that says why it has none."""
        results: list[list[Prediction] | BadRequest] = []
        rows: list[_EncodedInput] = []
        for request in requests:
            try:
                request_rows = [self._encode(text, index, request.top_k) for index, text in enumerate(request.inputs)]
            except BadRequest as error:
                results.append(error)
            else:
                results.append([row.prediction for row in request_rows])
                rows += request_rows
        for batch in _batches_by_length(rows):
            self._predict_batch(batch)
        return results

    def probe(self) -> None:
        """Raises unless the model still works."""
        self.predict([PredictRequest(inputs=[Text(text=self._mask_token or "a")])])

    def _encode(self, text: Text, index: int, top_k: int) -> _EncodedInput:
        encoding = self._tokenizer.encode(text.text, text.text_pair)
        truncated = len(encoding) > self._max_length
        row = _EncodedInput(encoding.ids, encoding.type_ids, top_k, {"truncated": truncated})
        if truncated:
            kept = _kept_positions(encoding.sequence_ids, self._max_length)
            row.ids = [row.ids[i] for i in kept]
            row.type_ids = [row.type_ids[i] for i in kept]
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
        """A hook on the encoder that drops unmasked positions, so that the vocabulary head does not score them."""
        output.last_hidden_state = output.last_hidden_state[self._masked].unsqueeze(0)

    @torch.inference_mode()
    def _scores(self, rows: list[_EncodedInput]) -> torch.Tensor:
        """The probability of each label for each row, or for masked LM of each token for each mask."""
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
            logits: torch.Tensor = self._model(**inputs).logits.float()
        if self.task == "mlm":
            return logits[0].softmax(-1)
        problem_type = self._model.config.problem_type
        if problem_type == "regression":
            return logits
        if problem_type == "multi_label_classification" or logits.shape[1] == 1:
            return logits.sigmoid()
        return logits.softmax(-1)

    def _predict_batch(self, rows: list[_EncodedInput]) -> None:
        """Run one forward pass, and fill in each row's `prediction`."""
        scores = self._scores(rows)
        top_k = max(row.top_k for row in rows)
        best = scores.topk(min(top_k, scores.shape[1]))
        if not best.values.isfinite().all():
            raise ArithmeticError("the model's scores are not finite")
        outputs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        for row in rows:
            if self.task == "mlm":
                row.prediction["masks"] = []
                for _ in range(row.ids.count(self._mask_id)):
                    ids, probabilities = next(outputs)
                    row.prediction["masks"].append(self._top_tokens(ids[: row.top_k], probabilities))
            else:
                ids, probabilities = next(outputs)
                row.prediction["labels"] = self._top_labels(ids[: row.top_k], probabilities)

    def _top_tokens(self, ids: list[int], scores: list[float]) -> list[dict[str, Any]]:
        tokens = [self._tokenizer.decode([token_id], skip_special_tokens=False) for token_id in ids]
        return [{"token": token, "score": score} for token, score in zip(tokens, scores, strict=False)]

    def _top_labels(self, ids: list[int], scores: list[float]) -> list[dict[str, Any]]:
        names = self._model.config.id2label
        return [{"label": names[label_id], "score": score} for label_id, score in zip(ids, scores, strict=False)]


def _kept_positions(sequence_ids: list[int | None], max_length: int) -> list[int]:
    """The tokens that survive truncation, which cuts the end of the longer text first.

    `sequence_ids` says which text each token is from, with None for special tokens. The tokenizer's own truncation
    also builds every pairing of the pieces cut off, which takes gigabytes for two long texts.
    """
    positions: dict[int | None, list[int]] = {None: [], 0: [], 1: []}
    for position, sequence_id in enumerate(sequence_ids):
        positions[sequence_id].append(position)
    special = positions[None]
    shorter, longer = sorted([positions[0], positions[1]], key=len)
    room = max_length - len(special)
    shorter = shorter[: room // 2]
    return sorted(special + shorter + longer[: room - len(shorter)])


def _batches_by_length(rows: list[_EncodedInput]) -> Iterator[list[_EncodedInput]]:
    """Group rows of similar length, so that one long text does not pad many short ones."""
    batch: list[_EncodedInput] = []
    real_tokens = 0
    for row in sorted(rows, key=lambda row: len(row.ids)):
        padded_tokens = (len(batch) + 1) * len(row.ids)
        mostly_padding = padded_tokens > 2 * (real_tokens + len(row.ids)) + 256
        if batch and (len(batch) == _MAX_BATCH_ROWS or padded_tokens > _MAX_BATCH_TOKENS or mostly_padding):
            yield batch
            batch = []
            real_tokens = 0
        batch.append(row)
        real_tokens += len(row.ids)
    if batch:
        yield batch
