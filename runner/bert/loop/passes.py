"""A step's forward and backward passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..model.batch import Batch
from ..model.network import Network, StockNetwork
from .gradients import LOSS, TARGETS, TOKENS, Gradients

# Below this many tokens a GPU finishes kernels faster than Python can launch them.
_GRAPH_TOKENS = 16384
_MOST_GRAPHS = 32


class Passes:
    def __init__(self, network: Network, gradients: Gradients, loss_scale: Tensor) -> None:
        self.network, self.gradients, self.loss_scale = network, gradients, loss_scale
        self.device = gradients.world.device
        self._seen: set[Any] = set()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, Batch]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self.device.type == "cuda" else None

    def run(self, batches: Sequence[Batch], dropout_key: int) -> None:
        """Add the batches' summed losses and gradients. Seeding dropout anew each step makes resuming exact."""
        self.network.reseed(dropout_key)
        torch.default_generator.manual_seed(dropout_key)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(dropout_key)
        self.gradients.totals[TARGETS].fill_(sum(batch.targets for batch in batches))
        self.gradients.totals[TOKENS].fill_(sum(batch.tokens for batch in batches))
        useful = [batch for batch in batches if batch.targets]
        for batch in useful:
            if batch is useful[-1] and self.gradients.world.group is not None:
                self.gradients.send_as_ready()
                self._pass(batch.to(self.device))
            elif self._pool and isinstance(self.network, StockNetwork) and batch.ids.numel() <= _GRAPH_TOKENS:
                self._replay(batch)
            else:
                self._pass(batch.to(self.device))

    def _pass(self, batch: Batch) -> None:
        loss = self.network.loss(batch)
        self.gradients.totals[LOSS].add_(loss.detach())
        loss.backward(self.loss_scale)

    def _replay(self, batch: Batch) -> None:
        """Launch the whole pass as one CUDA graph. A shape's first pass runs plainly, which compiles its kernels."""
        shape = (batch.ids.shape, batch.padded, batch.types is None)
        if shape not in self._graphs:
            if shape not in self._seen or len(self._graphs) >= _MOST_GRAPHS:
                self._seen.add(shape)
                return self._pass(batch.to(self.device))
            graph, inputs = torch.cuda.CUDAGraph(), batch.to(self.device)
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                self._pass(inputs)
            self._graphs[shape] = graph, inputs
        graph, inputs = self._graphs[shape]
        for name, tensor in inputs.tensors().items():
            tensor.copy_(getattr(batch, name), non_blocking=True)
        graph.replay()
