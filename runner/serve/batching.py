"""One thread owns the model. Whatever arrives while it works becomes its next batch, so a lone request never waits."""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

from .formats import MAX_INPUTS, BadRequest, Prediction, PredictRequest

if TYPE_CHECKING:
    from .predictor import Predictor

log = logging.getLogger(__name__)
_Waiting = tuple[PredictRequest, Future[list[Prediction]]]


class Batcher:
    def __init__(self, predictor: "Predictor") -> None:
        self.predictor = predictor
        self.waiting_inputs = 0
        self.broken = False  # The model fails on everything, as after a GPU fault. Only a new process helps.
        self._waiting: deque[_Waiting] = deque()
        self._arrival = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(self, request: PredictRequest) -> Future[list[Prediction]]:
        answer: Future[list[Prediction]] = Future()
        with self._arrival:
            self._waiting.append((request, answer))
            self.waiting_inputs += len(request.inputs)
            self._arrival.notify()
        return answer

    def close(self) -> None:
        """Answer what is waiting, then stop."""
        with self._arrival:
            self._closed = True
            self._arrival.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            if wanted := [(request, answer) for request, answer in batch if answer.set_running_or_notify_cancel()]:
                self._answer(wanted)

    def _next_batch(self) -> list[_Waiting]:
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting or self._closed)
            batch, inputs = [], 0
            while self._waiting and inputs < MAX_INPUTS:
                batch.append(self._waiting.popleft())
                inputs += len(batch[-1][0].inputs)
            self.waiting_inputs -= inputs
            return batch

    def _answer(self, batch: list[_Waiting]) -> None:
        try:
            outcomes = self.predictor.predict([request for request, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                log.exception("The model failed on a request.")
                self._check_model()
                batch[0][1].set_exception(error)
                return
        else:
            for (_, answer), outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, BadRequest):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)
            return
        # One at a time, so that a request that breaks the model fails alone.
        for waiting in batch:
            self._answer([waiting])

    def _check_model(self) -> None:
        try:
            self.predictor.probe()
        except Exception:
            self.broken = True
