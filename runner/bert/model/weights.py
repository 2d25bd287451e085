"""Accounts for every weight: those that a model's files lack, and those that it has no place for."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ...contract.text import some_of
from ...errors import RankyardError

# What pretraining leaves in a file. No task's answer comes from it, unless the model has a place for it.
_LEFT_OVER = re.compile(r"(.*\.)?(pooler|cls|lm_head|vocab_\w+|\w+_predictions|predictions|sop_classifier)\..*")
_NO_WEIGHT = re.compile(r".*\.(position_ids|token_type_ids)")
_MOST_SHOWN = 12


@dataclass
class WeightChanges:
    new: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    kept_labels: list[str] = field(default_factory=list)  # Those whose weights a new last layer has taken over.

    @classmethod
    def of(cls, model: Any, loading_info: Mapping[str, Any]) -> "WeightChanges":
        """Raises if the encoder itself is not the one that the files hold."""
        resized = [name for name, *_ in loading_info["mismatched_keys"]]
        new = sorted([*loading_info["missing_keys"], *resized])
        dropped = sorted(name for name in loading_info["unexpected_keys"] if not _NO_WEIGHT.fullmatch(name))
        if lacking := _in_encoder(model, new):
            raise RankyardError(
                f"The model's weights do not fit its config.json: {lacking[0]} is missing or of another size. "
                "Mend the folder, or start from random weights with --from-scratch."
            )
        if extra := _in_encoder(model, dropped):
            raise _no_place(model, extra)
        if model is model.base_model:  # A bare encoder's pooler is never used.
            new = []
        return cls(new, dropped)

    def require_whole_head(self, model: Any) -> None:
        """Before a model's own head answers. A further layer, such as a CRF, would have a say in that."""
        if extra := [name for name in self.dropped if not _LEFT_OVER.fullmatch(name)]:
            raise _no_place(model, extra)

    def lines(self) -> list[str]:
        said = {"new weights, at random": self.new, "dropped weights": self.dropped}
        lines = [f"{what}: {some_of(_modules(names), _MOST_SHOWN)}" for what, names in said.items() if names]
        if self.kept_labels:
            lines.append(f"labels that keep their weights: {some_of(list(map(repr, self.kept_labels)), _MOST_SHOWN)}")
        return lines


def _modules(names: Iterable[str]) -> list[str]:
    """Without those inside another."""
    modules = dict.fromkeys(re.sub(r"\.(weight|bias|gamma|beta)$", "", name) for name in names)
    return [name for name in modules if not any(name.startswith(f"{other}.") for other in modules)]


def _in_encoder(model: Any, names: Iterable[str]) -> list[str]:
    starts = (f"{model.base_model_prefix}.", *(f"{part}." for part, _ in model.base_model.named_children()))
    return [name for name in names if name.startswith(starts) and not _LEFT_OVER.fullmatch(name)]


def _no_place(model: Any, names: list[str]) -> RankyardError:
    return RankyardError(
        f"The model has weights for which {type(model).__name__} has no place, so it is of another design: "
        f"{some_of(_modules(names))}. Choose another model, or give its code with --model-zoo and --model-def."
    )


def renew_last_layer(model: Any, count: int, kept_rows: Mapping[int, int], changes: WeightChanges) -> None:
    """Give it `count` outputs. `kept_rows` says which take over the weights of which old ones; the rest are new."""
    in_encoder = set(model.base_model.modules())
    name, old = [
        (n, each) for n, each in model.named_modules() if isinstance(each, nn.Linear) and each not in in_encoder
    ][-1]
    if f"{name}.weight" in changes.new:
        return
    layer = nn.Linear(old.in_features, count, bias=old.bias is not None)
    rows, old_rows = list(kept_rows), list(kept_rows.values())
    with torch.no_grad():
        layer.weight.normal_(std=getattr(model.config, "initializer_range", 0.02))
        layer.weight[rows] = old.weight[old_rows]
        if layer.bias is not None:
            layer.bias.zero_()
            layer.bias[rows] = old.bias[old_rows]
    model.set_submodule(name, layer)
    model.num_labels = count
    if len(rows) < count:
        changes.new.append(f"{name}.weight")
