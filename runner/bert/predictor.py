"""Answers rows with a trained model. `predict`, the server and the queue worker all come here, so they agree."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .data.encoding import EncodedRow, Tokens
from .data.examples import pad
from .data.vocabulary import Vocabulary
from .hardware import choose_dtype
from .model.batch import answering_multiple, as_batch
from .model.cpu.frozen import FrozenOperations
from .model.forward import ForwardPass
from .model.loading import fit_vocabulary, load_trained
from .model.selection import select_forward
from .model_defaults import with_models_defaults
from .model_files import folder_reader, require_understood
from .reading.report import Row
from .settings import Settings
from .tasks.task import Answer, Question

_STREAM_TOKENS, _FEWEST_TOKENS = 1024, 128  # In one core's pass. A larger one leaves the cache.
_MOST_STREAMS = 4  # More would wait for Python's lock.
_Item = tuple[int, int, Tokens]  # A sequence, after the number of its row and its number within that.


class NotFinite(ArithmeticError):
    """The model's output for a row is not a number. `row` is that row's index."""

    def __init__(self, row: int) -> None:
        super().__init__("the model's scores are not finite")
        self.row = row


def open_predictor(
    folder: Path, device: torch.device, given: dict[str, Any], say: Callable[[str], None], **limits: Any
) -> "Predictor":
    """For a model that answers as it is, with its own settings but for those `given`."""
    read, given = folder_reader(folder), {"task": "predict"} | given
    require_understood(read)
    settings = replace(with_models_defaults("predict", Settings(**given), given, read), model_def=None)
    vocabulary = Vocabulary(folder)
    model, task, changes = load_trained(folder, given.get("model_task"), settings)
    notice = fit_vocabulary(model, vocabulary.size, from_zoo=False)
    for line in (*changes.lines(), *task.guesses(), *([notice] if notice else [])):
        say(line)
    dtype = choose_dtype(settings.precision, device, training=False)
    forward = select_forward(model.to(device), task, dtype, is_frozen=True)
    return Predictor(forward, vocabulary, settings.max_length, **limits)


class Predictor:
    """Only one thread may use it. A forward pass holds at most `max_sequences`, and `max_tokens` with their padding."""

    def __init__(
        self,
        forward: ForwardPass,
        vocabulary: Vocabulary,
        max_length: int,
        *,
        max_sequences: int,
        max_tokens: float = math.inf,
    ) -> None:
        self.forward, self.task, self.vocabulary = forward, forward.task, vocabulary
        self.max_length, self._max_sequences, self.max_tokens = max_length, max_sequences, max_tokens
        self._device: torch.device = forward.model.device
        if self._device.type == "cpu":
            self.max_tokens = min(max_tokens, 2 * _STREAM_TOKENS)
        self._pool = ThreadPoolExecutor(_MOST_STREAMS, "pass", partial(torch.set_num_threads, 1))

    @property
    def precision(self) -> str:
        return self.forward.precision

    @property
    def _streams(self) -> int:
        """How many passes run at once, each on one core. That spares the cores from waiting for each other."""
        is_frozen = isinstance(getattr(self.forward, "operations", None), FrozenOperations)
        return threads if is_frozen and (threads := torch.get_num_threads()) <= _MOST_STREAMS else 1

    def encode(self, questions: Sequence[Question]) -> list[EncodedRow]:
        """Tokenise them. A row that the model cannot take has a `problem`, and must not be given to `answer`."""
        rows = [Row(0, question.text, question.pair, side=question.side) for question in questions]
        return self.task.encode(self.vocabulary, rows, self.max_length)

    def answer(
        self,
        questions: Sequence[Question],
        rows: Sequence[EncodedRow],
        is_wanted: Callable[[int], bool] = lambda row: True,
        before_pass: Callable[[], None] = lambda: None,
    ) -> list[Answer]:
        """Each row's answer. Before each pass `is_wanted` may give up a row, by its index. Its answer is then empty.

        `before_pass` may use the predictor for other rows that should not wait for all of these.
        """
        scores = self._all_scores(questions, rows, is_wanted, before_pass)
        answers = []
        for question, row, found in zip(questions, rows, scores, strict=True):
            is_whole = all(part is not None for part in found)
            answers.append(self.task.answer(question, row, found, self.vocabulary) if is_whole else {})
        return answers

    def raw_scores(self, questions: Sequence[Question]) -> list[Any]:
        """What the task would make each answer from. Each question must be one sequence."""
        return [only for (only,) in self._all_scores(questions, self.encode(questions), lambda row: True, lambda: None)]

    def _all_scores(
        self,
        questions: Sequence[Question],
        rows: Sequence[EncodedRow],
        is_wanted: Callable[[int], bool],
        before_pass: Callable[[], None],
    ) -> list[list[Any]]:
        """For each row's sequences. Those that were given up have None."""
        items = [(n, part, sequence) for n, row in enumerate(rows) for part, sequence in enumerate(row.sequences)]
        scores: list[list[Any]] = [[None] * len(row.sequences) for row in rows]

        def run(batch: list[_Item]) -> None:
            top_k = max(questions[n].top_k for n, _, _ in batch)
            for (n, part, _), found in zip(batch, self._scores(batch, top_k), strict=True):
                scores[n][part] = found

        batches, running = list(self._batches_by_length(items)), deque[Future[None]]()
        for batch in batches:
            if len(running) == self._streams:
                running.popleft().result()
            before_pass()
            if wanted := [item for item in batch if is_wanted(item[0])]:
                if self._streams > 1 and len(batches) > 1:
                    running.append(self._pool.submit(run, wanted))
                else:
                    run(wanted)
        for each in running:
            each.result()
        return scores

    @torch.no_grad()
    def _scores(self, items: list[_Item], top_k: int) -> list[Any]:
        multiple = answering_multiple(len(items[-1][2].ids), self._device)
        examples = pad([item[2] for item in items], self.vocabulary, self.max_length, multiple)
        examples = replace(examples, output_positions=self.task.output_positions(examples, self.vocabulary))
        batch = as_batch(examples, self._device, to_answer=True).to(self._device)
        logits = self.forward.logits(batch)
        if not logits.sum().isfinite():
            is_broken = ~logits.view(len(items), -1).sum(1).isfinite()
            raise NotFinite(items[int(is_broken.int().argmax())][0])
        return self.task.scores(logits, batch, top_k)

    def _batches_by_length(self, items: list[_Item]) -> Iterator[list[_Item]]:
        """Group sequences of similar length, so that one long text does not pad many short ones."""
        batch: list[_Item] = []
        real_tokens, total, streams = 0, sum(len(item[2].ids) for item in items), self._streams
        passes = streams * max(round(total / (streams * _STREAM_TOKENS)), 1)
        share = max(total / passes, _FEWEST_TOKENS) if streams > 1 else math.inf
        for item in sorted(items, key=lambda item: len(item[2].ids)):
            length = len(item[2].ids)
            padded_tokens = (len(batch) + 1) * length
            mostly_padding = padded_tokens > 2 * (real_tokens + length) + 256
            is_full = len(batch) == self._max_sequences or padded_tokens > self.max_tokens or real_tokens >= share
            if batch and (is_full or mostly_padding):
                yield batch
                batch, real_tokens = [], 0
            batch.append(item)
            real_tokens += length
        if batch:
            yield batch
