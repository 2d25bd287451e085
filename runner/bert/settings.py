"""The trainer's settings, which travel from the client to the ranks as a command line."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from ..errors import RankyardError

PREPARED_FORMAT = 1


@dataclass(frozen=True)
class Settings:
    """Each is the flag of the same name. `task` may also be "predict": rows with no labels, for a model to label."""

    task: str = "mlm"
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    max_length: int = 128
    model_def: str | None = None
    from_scratch: bool = False
    max_steps: int | None = None
    epochs: float | None = None
    batch_size: int = 32
    micro_batch_size: int | None = None
    learning_rate: float = 5e-5
    warmup_steps: int | None = None
    schedule: str = "linear"
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    mask_probability: float = 0.15
    seed: int = 0
    precision: str = "auto"
    eval_every: int | None = None
    checkpoint_every: int | None = None
    keep_checkpoints: int = 2

    def __post_init__(self) -> None:
        problems = [
            f"{flag(name)} is {value!r}, but it must be {rule}."
            for name, (holds, rule) in _RULES.items()
            if (value := getattr(self, name)) is not None and not holds(value)
        ]
        if self.max_steps and self.epochs:
            problems.append("--max-steps and --epochs both set the length of training. Give one of them.")
        if problems:
            raise RankyardError("\n".join(problems))

    def arguments(self) -> list[str]:
        """Defaults are spelled out too, so that a run resumed by a later release keeps its settings."""
        return [
            f"{flag(name)}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in asdict(self).items()
            if value is not None
        ]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Settings":
        known = {flag(field.name): field for field in fields(cls)}
        values: dict[str, Any] = {}
        for name, _, text in (argument.partition("=") for argument in arguments):
            if name not in known:
                raise RankyardError(f"{name} is not a setting that this rankyard knows. Upgrade rankyard.")
            values[known[name].name] = text if known[name].type in (str, str | None) else json.loads(text)
        return cls(**values)

    def preparation(self, tokenizer_fingerprint: str) -> str:
        """All that prepared data depends on besides the source's content. Packed text serves every length."""
        return json.dumps(
            {
                "format": PREPARED_FORMAT,
                "task": self.task,
                "tokenizer": tokenizer_fingerprint,
                "columns": [self.text_column, self.pair_column, self.label_column],
                "max_length": None if self.task == "mlm" else self.max_length,
            }
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_Rule = tuple[Callable[[Any], object], str]


def _one_of(*choices: str) -> _Rule:
    return (lambda value: value in choices), f"{', '.join(choices[:-1])} or {choices[-1]}"


def _whole(least: int) -> _Rule:
    return (lambda value: isinstance(value, int) and least <= value < 2**63), f"a whole number, {least} or more"


_POSITIVE: _Rule = (lambda value: 0 < value < math.inf), "a number above 0"
_NOT_NEGATIVE: _Rule = (lambda value: 0 <= value < math.inf), "a number, 0 or more"
_RULES: dict[str, _Rule] = {
    "task": _one_of("mlm", "classify", "predict"),
    "max_length": _whole(4),
    "model_def": (lambda value: re.fullmatch(r"\w+(\.\w+)+", value), "a module and a function, like a.b.f"),
    "max_steps": _whole(1),
    "epochs": _POSITIVE,
    "batch_size": _whole(1),
    "micro_batch_size": _whole(1),
    "learning_rate": _POSITIVE,
    "warmup_steps": _whole(0),
    "schedule": _one_of("linear", "constant"),
    "weight_decay": _NOT_NEGATIVE,
    "max_grad_norm": _NOT_NEGATIVE,
    "mask_probability": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "seed": _whole(0),
    "precision": _one_of("auto", "fp32", "bf16", "fp16"),
    "eval_every": _whole(1),
    "checkpoint_every": _whole(1),
    "keep_checkpoints": _whole(1),
}
