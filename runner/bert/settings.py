"""The trainer's settings, which travel from the client to the ranks as a command line."""

import io
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from ..contract.prepared import Recipe
from ..contract.task_metrics import TASK_METRICS
from ..errors import RankyardError, refuse
from .input_names import role_of
from .tasks import TASKS

PROGRAM = ("python3", "-m", "rankyard.runner.bert")
PREPARED_FORMAT = 2
DEFAULT_EPOCHS = 3
KERNELS = ("torch", "compile", "fused")
# The settings that decide which rows a file gives.
READING = (
    "text_column",
    "pair_column",
    "negative_column",
    "label_column",
    "label_names",
    "header",
    "encoding",
    "skip_bad_rows",
    "keep_columns",
)


@dataclass(frozen=True)
class Settings:
    """The trainer's options. Each field is the command-line flag of the same name.

    `task` may also be "predict", which reads rows with no labels for a model to label. The fields that start with
    `model_`, apart from `model_def`, are no flags of the client's, which fills them in from the model.
    """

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
    negative_column: str | None = None
    label_names: list[str] | None = None
    labels_as_written: bool = False
    header: bool | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False
    split: str | None = None
    keep_columns: list[str] | None = None
    model_task: str | None = None  # To predict: what the model does with each row.
    model_layout: dict[str, Any] | None = None  # How its training data was read. Empty if release 0.1 trained it.
    optimizer: str = "adamw"
    whole_word_masking: bool = False
    pooling: str | None = None
    eval_split: float | None = None
    best: str | None = None
    patience: int | None = None
    threshold: float | None = None
    top_k: int | None = None
    format: str = "jsonl"
    model_awaited: str | None = None  # The run that had yet to make the model when this job was submitted.
    model_decides: list[str] | None = None  # The settings that the trainer must therefore take from the model.
    kernels: str = "torch"
    gradient_precision: str = "fp32"
    shard_optimizer: bool = False

    def __post_init__(self) -> None:
        problems = []
        for name, (is_valid, rule) in _RULES.items():
            value = getattr(self, name)
            if value is not None and not is_valid(value):
                problems.append(f"{flag(name)} is {value!r}, but it must be {rule}.")
        if self.max_steps and self.epochs:
            problems.append("--max-steps and --epochs both set the length of training. Give one of them.")
        if self.best and self.task in TASK_METRICS and self.best not in TASK_METRICS[self.task]:
            problems.append(f"--best is {self.best!r}, but for {self.task} it must be {_or(TASK_METRICS[self.task])}.")
        refuse(problems)

    def arguments(self) -> list[str]:
        """The settings as flags. Defaults are spelled out too, so that a later release resumes a run unchanged."""
        arguments = []
        for name, value in asdict(self).items():
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                arguments.append(f"{flag(name)}={text}")
        return arguments

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Settings":
        """The inverse of `arguments`."""
        known = {flag(field.name): field for field in fields(cls)}
        values: dict[str, Any] = {}
        for argument in arguments:
            name, _, text = argument.partition("=")
            if name not in known:
                raise RankyardError(f"{name} is not a setting that this rankyard knows. Upgrade rankyard.")
            field = known[name]
            values[field.name] = text if field.type in (str, str | None) else json.loads(text)
        if "optimizer" not in values:  # Release 0.1 wrote these, and its runs go on with the rows that they had.
            values = {"split": "all", "model_layout": {}} | values
        return cls(**values)

    @property
    def rows_task(self) -> str:
        """The task that the rows are for. An older model that does not name its own is taken for masked LM."""
        return self.model_task or "mlm" if self.task == "predict" else self.task

    def largest_micro_batch(self, world_size: int) -> int:
        """The most rows that any rank puts through one forward pass."""
        local_batch_size = (self.batch_size + world_size - 1) // world_size
        return min(local_batch_size, self.micro_batch_size or local_batch_size)

    def for_input(self, name: str) -> "Settings":
        """The settings with which the input `data` or `eval_data` is read."""
        if role_of(name) == "data":
            return self
        settings = replace(self, split="all" if self.split == "all" else "validation")
        if self.task != "embed":
            return settings
        # Embeddings are often measured on another kind of rows, so the training file's columns are only preferred.
        named = {"text": self.text_column, "pair": self.pair_column, "negative": self.negative_column}
        columns = {role: column for role, column in named.items() if column and not column.isdecimal()}
        layout = {"columns": columns} if columns else self.model_layout
        return replace(settings, text_column=None, pair_column=None, negative_column=None, model_layout=layout)

    def preparation(self, tokenizer_fingerprint: str) -> str:
        """The cache key of prepared data, apart from the files. Packed text is the same for any length."""
        key = {name: getattr(self, name) for name in ("task", *READING, "model_task", "model_layout")}
        key |= {"format": PREPARED_FORMAT, "tokenizer": tokenizer_fingerprint}
        key["max_length"] = None if self.task in ("mlm", "predict") else self.max_length
        if self.model_awaited:  # The others are then only foreseen, so no job with another model may share the data.
            key["awaited"] = [self.model_awaited, self.model_decides]
        return json.dumps(key, sort_keys=True)

    def recipe(self, tokenizer_fingerprint: str) -> str:
        """What a node needs to know of an input: which of its files are read, and the key of their prepared data."""
        return Recipe(self.task, self.split or "train", self.preparation(tokenizer_fingerprint)).to_json()


def flag(name: str) -> str:
    return "--" + role_of(name).replace("_", "-")


_Rule = tuple[Callable[[Any], object], str]  # A test of the value, and the words that follow "it must be".


def _or(choices: Sequence[str]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def _one_of(*choices: str) -> _Rule:
    return (lambda value: value in choices), _or(choices)


def _is_text_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        return False
    return True


def _are_names(names: object) -> bool:
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        return False
    return 0 < len(set(names)) == len(names)


def _whole(least: int) -> _Rule:
    return (lambda value: isinstance(value, int) and least <= value < 2**63), f"a whole number, {least} or more"


_POSITIVE: _Rule = (lambda value: 0 < value < math.inf), "a number above 0"
_NOT_NEGATIVE: _Rule = (lambda value: 0 <= value < math.inf), "a number, 0 or more"
_RULES: dict[str, _Rule] = {
    "task": _one_of(*TASKS, "predict"),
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
    "kernels": _one_of(*KERNELS),
    "gradient_precision": _one_of("fp32", "bf16"),
    "eval_every": _whole(1),
    "checkpoint_every": _whole(1),
    "keep_checkpoints": _whole(1),
    "label_names": (_are_names, "a list of different names"),
    "keep_columns": (_are_names, "a list of different names"),
    "encoding": (_is_text_encoding, "the name of an encoding, such as cp1252 or utf-16"),
    "model_task": _one_of(*TASKS),
    "split": _one_of("train", "validation", "test", "all"),
    "optimizer": _one_of("adamw", "lamb"),
    "pooling": _one_of("mean", "cls", "max"),
    "eval_split": (lambda value: 0 < value < 1, "a share of the rows, above 0 and below 1"),
    "patience": _whole(1),
    "threshold": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "top_k": (lambda value: isinstance(value, int) and 1 <= value <= 100, "a whole number from 1 to 100"),
    "format": _one_of("jsonl", "csv"),
}
