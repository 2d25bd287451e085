"""A step's forward and backward passes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..model.batch import Batch
from ..model.forward import ForwardPass, OptimizedForward
from .gradients import LOSS, TARGETS, TOKENS, GradientReducer
from .graphs import Graphs


class ForwardBackward:
    """Accumulates the loss and the gradients of a step's micro-batches in the reducer."""

    def __init__(self, forward: ForwardPass, reducer: GradientReducer, loss_scale: Tensor) -> None:
        self.forward = forward
        self.reducer = reducer
        self.loss_scale = loss_scale
        self.device = reducer.world.device
        can_capture = (
            self.device.type == "cuda" and isinstance(forward, OptimizedForward) and forward.task.has_usual_loss
        )
        self._graphs = Graphs(self._run_eagerly, reducer.world) if can_capture else None

    def run(self, micro_batches: Sequence[Batch], dropout_seed: int) -> None:
        """Run one step's passes. Dropout is seeded anew at each step, which makes resuming exact."""
        self._seed(dropout_seed)
        labelled = [batch for batch in micro_batches if batch.num_targets]
        self._count(micro_batches)
        for batch in labelled:
            if self._graphs and self._graphs.replay(batch):
                continue
            if batch is labelled[-1] and self.reducer.world.group is not None:
                self.reducer.overlap_next_backward()
            self._run_eagerly(batch.to(self.device))

    def _seed(self, seed: int) -> None:
        self.forward.manual_seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)

    def _count(self, micro_batches: Sequence[Batch]) -> None:
        self.reducer.totals[TARGETS].fill_(sum(batch.num_targets for batch in micro_batches))
        self.reducer.totals[TOKENS].fill_(sum(batch.num_tokens for batch in micro_batches))

    def _run_eagerly(self, batch: Batch) -> None:
        loss = self.forward.loss(batch)
        self.reducer.totals[LOSS].add_(loss.detach())
        loss.backward(self.loss_scale)
