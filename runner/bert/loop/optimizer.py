"""AdamW with warm-up, decay and clipping. Nothing here waits for the GPU."""

from typing import Any

import torch
from torch import Tensor

from ..settings import Settings
from .gradients import TARGETS, Gradients

_WARMUP_SHARE = 0.06
_SCALE_GROWTH = 2 ** (1 / 1000)


def learning_rate(settings: Settings, step: int, steps: int) -> float:
    warmup = int(steps * _WARMUP_SHARE) if settings.warmup_steps is None else settings.warmup_steps
    if step <= warmup:
        return settings.learning_rate * step / warmup
    return settings.learning_rate * (1 if settings.schedule == "constant" else (steps - step + 1) / (steps - warmup))


class Optimizer:
    def __init__(self, parameters: dict[str, Tensor], gradients: Gradients, settings: Settings, scales: bool) -> None:
        self.parameters, self.gradients, self.settings, self.scales = parameters, gradients, settings, scales
        # As in BERT's recipe, biases and LayerNorm weights do not decay.
        decaying = {"params": [p for p in parameters.values() if p.ndim > 1], "weight_decay": settings.weight_decay}
        steady = {"params": [p for p in parameters.values() if p.ndim <= 1], "weight_decay": 0.0}
        self.adamw: Any = torch.optim.AdamW([decaying, steady], settings.learning_rate, fused=True)
        # For fp16 alone. It starts low because the loss is a sum, which is already far larger than a mean.
        self.loss_scale = torch.tensor(16.0 if scales else 1.0, device=gradients.flat.device)

    def step(self, rate: float) -> Tensor:
        """Turn the summed gradients into a mean, clip it and apply it. Returns its norm before clipping."""
        targets, values = self.gradients.totals[TARGETS], self.gradients.values
        divisor = targets.clamp(min=1) * self.loss_scale
        norm = torch.dot(values, values).sqrt() / divisor
        if self.settings.max_grad_norm:
            divisor = divisor * ((norm + 1e-6) / self.settings.max_grad_norm).clamp(min=1)
        overflowed = ~norm.isfinite()
        # As for torch.amp.GradScaler, the fused kernel divides as it reads, and can leave the weights alone.
        self.adamw.grad_scale, self.adamw.found_inf = divisor, (overflowed | (targets == 0)).float()
        for group in self.adamw.param_groups:
            group["lr"] = rate
        self.adamw.step()
        if self.scales:
            self.loss_scale.mul_(torch.where(overflowed, 0.5, _SCALE_GROWTH))
        return norm

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{name}/{kind}": tensor
            for name, parameter in self.parameters.items()
            for kind, tensor in self.adamw.state[parameter].items()
        }
        return moments | {"loss_scale": self.loss_scale}

    def restore(self, state: dict[str, Tensor]) -> None:
        loss_scale = state.pop("loss_scale")
        if self.scales:
            self.loss_scale.copy_(loss_scale)
        for key, tensor in state.items():
            name, _, kind = key.rpartition("/")
            if (parameter := self.parameters.get(name)) is not None:
                self.adamw.state[parameter][kind] = tensor.to(parameter.device, copy=True)
