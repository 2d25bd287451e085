"""Dynamic batching: one thread runs the model, and the requests that arrive meanwhile become its next batch.

A lone request therefore never waits for a batch to fill.
"""

import logging
import threading
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

from .formats import MAX_INPUTS, BadRequest, Prediction, PredictRequest

if TYPE_CHECKING:
    from .predictor import Predictor

log = logging.getLogger(__name__)
_PendingRequest = tuple[PredictRequest, Future[list[Prediction]]]


class Batcher:
    def __init__(self, predictor: "Predictor") -> None:
        self.predictor = predictor
        self.waiting_inputs = 0
        self.broken = False  # The model fails on everything, as after a GPU fault. Only a new process helps.
        self._waiting: deque[_PendingRequest] = deque()
        self._condition = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def submit(self, request: PredictRequest) -> Future[list[Prediction]]:
        future: Future[list[Prediction]] = Future()
        with self._condition:
            self._waiting.append((request, future))
            self.waiting_inputs += len(request.inputs)
            self._condition.notify()
        return future

    def close(self) -> None:
        """Answer what is waiting, then stop."""
        with self._condition:
            self._closed = True
            self._condition.notify()
        self._thread.join()

    def _work(self) -> None:
        while batch := self._next_batch():
            uncancelled = [(request, future) for request, future in batch if future.set_running_or_notify_cancel()]
            if uncancelled:
                self._run_batch(uncancelled)

    def _next_batch(self) -> list[_PendingRequest]:
        with self._condition:
            self._condition.wait_for(lambda: self._waiting or self._closed)
            batch = []
            inputs = 0
            while self._waiting and inputs < MAX_INPUTS:
                request, future = self._waiting.popleft()
                batch.append((request, future))
                inputs += len(request.inputs)
            self.waiting_inputs -= inputs
            return batch

    def _run_batch(self, batch: list[_PendingRequest]) -> None:
        try:
            outcomes = self.predictor.predict([request for request, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                log.exception("The model failed on a request.")
                self._check_model()
                _, future = batch[0]
                future.set_exception(error)
                return
        else:
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, BadRequest):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
            return
        # The batch failed. Retry one request at a time, so that the one that breaks the model fails alone.
        # This is outside the except block, whose traceback would keep the failed batch's tensors alive.
        for waiting in batch:
            self._run_batch([waiting])

    def _check_model(self) -> None:
        try:
            self.predictor.probe()
        except Exception:
            self.broken = True
