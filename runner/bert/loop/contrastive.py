"""A step for embeddings, in which each row's loss depends on every other row of the global batch.

The ranks share their vectors, and then the loss's gradient for each vector. A rank with several micro-batches embeds
each twice, first for its vectors and then for its gradients, so memory holds only one (Gao et al., 2021).
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from ..data.rng import derive_seed
from ..model.batch import Batch
from ..model.forward import ForwardPass
from ..tasks.embed import Embed
from .forward_backward import ForwardBackward
from .gradients import LOSS, GradientReducer


class ContrastiveForwardBackward(ForwardBackward):
    def __init__(self, forward: ForwardPass, reducer: GradientReducer, loss_scale: Tensor, task: Embed) -> None:
        super().__init__(forward, reducer, loss_scale)
        self.task = task

    def run(self, micro_batches: Sequence[Batch], dropout_seed: int) -> None:
        world = self.reducer.world
        self._count(micro_batches)
        batches = [batch.to(self.device) for batch in micro_batches]

        def embed(n: int) -> Tensor:
            self._seed(derive_seed(dropout_seed, n))  # Both passes must drop the same units.
            return self.task.row_vectors(self.forward.logits(batches[n]), batches[n])

        # Each rank has the same number of slots. Those that it does not fill stay zero, and are no candidates.
        slots = world.largest_share(self.task.settings.batch_size)
        vectors = torch.zeros(slots * world.size, self.task.slots, self.task.dimensions, device=self.device)
        starts = list(accumulate((len(batch.rows) for batch in batches), initial=slots * world.rank))
        for n in range(len(batches)):
            last = None  # Frees the previous pass.
            last = embed(n)
            vectors[starts[n] : starts[n + 1]] = last.detach()
        world.all_reduce(vectors)

        own, about = slice(starts[0], starts[-1]), torch.zeros(len(vectors), 2, self.task.slots, dtype=torch.int64)
        about[own] = torch.from_numpy(self.task.keys_and_scores([row for batch in batches for row in batch.rows]))
        loss = self.task.summed_loss(vectors.requires_grad_(), world.all_reduce(about.to(self.device)), own)
        self.reducer.totals[LOSS].add_(loss.detach())
        (grad_vectors,) = torch.autograd.grad(loss, vectors, self.loss_scale)
        grad_vectors = world.all_reduce(grad_vectors.contiguous())

        for n in reversed(range(len(batches))):
            if n == 0 and world.group is not None:
                self.reducer.overlap_next_backward()
            again = last if last is not None and n == len(batches) - 1 else embed(n)
            again.backward(grad_vectors[starts[n] : starts[n + 1]])
