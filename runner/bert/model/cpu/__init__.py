# mypy: disable-error-code="no-untyped-call"
"""The operations for a CPU, where a pass over memory costs as much as a good part of a matrix product."""

from torch import Tensor, nn

from ..local_attention import needs_blocks, visible_keys
from ..operations import Operations
from ..unpadding import RowGroup
from .attention import LONGEST, BlockAttention
from .linear import Linear, add_weight_gradients


class CpuOperations(Operations):
    """Adds each matrix's gradient straight to its `.grad`, so it serves `backward` and not `autograd.grad`."""

    def linear(self, x: Tensor, *layers: nn.Linear) -> Tensor:
        return self.linear_with_residual(x, *layers)[0]

    def linear_with_residual(self, x: Tensor, *layers: nn.Linear) -> tuple[Tensor, Tensor]:
        tensors = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
        result: tuple[Tensor, Tensor] = Linear.apply(self, x, *tensors)
        return result

    def weight_gradient(self, weight: Tensor, grad_out: Tensor, x: Tensor) -> None:
        add_weight_gradients([weight], grad_out, x)

    def attention(
        self,
        qkv: Tensor,
        group: RowGroup,
        num_heads: int,
        dropout: float,
        outputs: Tensor | None = None,
        window: int | None = None,
    ) -> Tensor:
        if outputs is not None or not qkv.requires_grad or group.seq_len > LONGEST or needs_blocks(group, window):
            return super().attention(qkv, group, num_heads, dropout, outputs, window)
        parts = qkv.view(len(group.lengths), group.seq_len, 3, num_heads, -1)
        result: Tensor = BlockAttention.apply(parts, visible_keys(group, window), lambda x: self.dropout(x, dropout))
        return result.view(len(qkv), -1)
