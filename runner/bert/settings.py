"""The trainer's settings, which travel from the client to the ranks as a command line.

To add an option, add a field here. Its flag, help, keyword argument and checks follow from it.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from ..contract.data.prepared import Recipe
from ..contract.metrics.tasks import TASK_METRICS
from ..contract.text import either
from ..errors import RankyardError, refuse
from .input_names import role_of
from .option import ENCODING, NAMES, NOT_NEGATIVE, POSITIVE, Group, Option, Rule, one_of, option, whole
from .tasks import TASKS

PROGRAM = ("python3", "-m", "rankyard.runner.bert")
PREPARED_FORMAT = 3
DEFAULT_EPOCHS = 3
KERNELS = ("torch", "compile", "fused")
_USUAL_LENGTH = 128
# For an option that people tune: it decides nothing about the data, and a checkpoint does not depend on it.
_TUNABLE: dict[str, Any] = {"affects_check": False, "resume_may_change": True}


@dataclass(frozen=True)
class Settings:
    """Each `option` is the flag of the same name. The client fills in the other fields."""

    task: str = "mlm"  # Or "predict", which reads rows with no labels for a model to label.
    model_task: str | None = None  # To predict: what the model does with each row.
    model_layout: dict[str, Any] | None = None  # How the model's training data was read.
    model_awaited: str | None = None  # The run that had yet to make the model when this job was submitted.
    model_decides: list[str] | None = None  # The settings that the trainer must therefore take from the model.
    model_name: str | None = None  # What the model that training starts from is called, for the model card.
    has_retriever: bool = False  # To rerank: the job has that input.
    tokenizer_words: bool = False  # To tag: words are the tokenizer's, as the model was not trained on our own.
    split_seed: int | None = None  # A run of release 0.2 held out single rows, by its seed.

    text_column: str | None = option(
        None, Group.TEXT, "The text's column, by name or number. Default: the plain choice.", decides_rows=True
    )
    pair_column: str | None = option(
        None, Group.TEXT, "The column of a sentence pair's second text.", decides_rows=True
    )
    max_length: int = option(
        _USUAL_LENGTH,
        Group.TEXT,
        f"Tokens in a row. Default: the model's own; else {_USUAL_LENGTH} to train, or all it can take.",
        whole(4),
        resume_may_change=True,
    )
    header: bool | None = option(
        None, Group.TEXT, "Whether the first row names the columns. Default: as it looks.", decides_rows=True
    )
    encoding: str | None = option(
        None, Group.TEXT, "Of text files, such as cp1252 or utf-16. Default: UTF-8.", ENCODING, decides_rows=True
    )
    sheet: str | None = option(
        None, Group.TEXT, "The sheet of a workbook, by name or number. Default: the first.", decides_rows=True
    )
    long_texts: str | None = option(
        None,
        Group.TEXT,
        "cut, or windows for a classifier to read all of a long text. Default: as the model was trained, else cut.",
        one_of("cut", "windows"),
        tasks=("classify", "multilabel"),
        decides_rows=True,
    )
    query_prefix: str | None = option(
        None,
        Group.TEXT,
        "What an embedder reads before a query, such as 'query: '. Default: its own prompt.",
        tasks=("embed", "rerank"),
        decides_rows=True,
    )
    document_prefix: str | None = option(
        None, Group.TEXT, "The same for a document.", tasks=("embed", "rerank"), decides_rows=True
    )
    skip_bad_rows: bool = option(
        False, Group.TEXT, "Skip and count faulty rows, instead of refusing the file.", decides_rows=True
    )
    split: str | None = option(
        None,
        Group.TEXT,
        "Which of a folder's splits --data means: train, validation or test; or all, for every file.",
        one_of("train", "validation", "test", "all"),
    )

    label_column: str | None = option(
        None,
        Group.LABELS,
        "The column of the label, score or tags, by name or number. Default: the plain choice.",
        decides_rows=True,
    )
    label_names: list[str] | None = option(
        None,
        Group.LABELS,
        "The names of labels that the data gives as 0, 1 and so on, in that order.",
        NAMES,
        metavar="A,B|FILE",
        tasks=("classify", "multilabel", "tag", "embed"),
        decides_rows=True,
    )
    negative_column: str | None = option(
        None,
        Group.LABELS,
        "The column of a wrong answer, or of a list of them; or several columns, as a,b.",
        tasks=("embed", "rerank"),
        decides_rows=True,
    )

    labels_as_written: bool = option(
        False,
        Group.TRAINING,
        "Take every label for a class, even one like 0.5, 'a,b' or -.",
        tasks=("classify", "multilabel"),
    )
    class_weights: str = option(
        "none",
        Group.TRAINING,
        "none, or balanced to make a rare class count as much as a common one.",
        one_of("none", "balanced"),
        tasks=("classify", "multilabel"),
        **_TUNABLE,
    )
    from_scratch: bool = option(
        False, Group.TRAINING, "Take only --model's configuration and tokenizer, not its weights."
    )
    max_steps: int | None = option(
        None, Group.TRAINING, "How many steps to train for, instead of --epochs.", whole(1), **_TUNABLE
    )
    epochs: float | None = option(
        None, Group.TRAINING, f"How many times to go through the data. Default: {DEFAULT_EPOCHS}.", POSITIVE, **_TUNABLE
    )
    optimizer: str = option(
        "adamw",
        Group.TRAINING,
        "adamw, or lamb for batches of thousands of rows.",
        one_of("adamw", "lamb"),
        affects_check=False,
    )
    learning_rate: float = option(5e-5, Group.TRAINING, "The highest learning rate.", POSITIVE, **_TUNABLE)
    warmup_steps: int | None = option(
        None, Group.TRAINING, "Steps over which the rate rises. Default: 6% of all steps.", whole(0), **_TUNABLE
    )
    schedule: str = option(
        "linear", Group.TRAINING, "After warm-up: linear decay, or constant.", one_of("linear", "constant"), **_TUNABLE
    )
    weight_decay: float = option(0.01, Group.TRAINING, "Except for biases and LayerNorm.", NOT_NEGATIVE, **_TUNABLE)
    max_grad_norm: float = option(
        1.0, Group.TRAINING, "Clip gradients to this norm; 0 does not clip.", NOT_NEGATIVE, **_TUNABLE
    )
    seed: int = option(
        0, Group.TRAINING, "Decides the order of rows, masks, dropout and new weights.", whole(0), affects_check=False
    )
    eval_every: int | None = option(
        None, Group.TRAINING, "Evaluate this often, besides at the end.", whole(1), metavar="STEPS", **_TUNABLE
    )
    eval_split: float | None = option(
        None,
        Group.TRAINING,
        "Hold out this share of --data to evaluate on, such as 0.1.",
        Rule(lambda value: 0 < value < 1, "a share of the rows, above 0 and below 1"),
        metavar="SHARE",
    )
    best: str | None = option(
        None,
        Group.TRAINING,
        "Make the model of the step that is best by this, not of the last.",
        metavar="METRIC",
        resume_may_change=True,
    )
    patience: int | None = option(
        None,
        Group.TRAINING,
        "Stop once N evaluations in a row are no better than the best.",
        whole(1),
        metavar="N",
        **_TUNABLE,
    )
    checkpoint_every: int | None = option(
        None,
        Group.TRAINING,
        "Save this often, besides every 10 minutes and at the end.",
        whole(1),
        metavar="STEPS",
        **_TUNABLE,
    )
    keep_checkpoints: int = option(
        2, Group.TRAINING, "How many of the newest checkpoints to keep.", whole(1), **_TUNABLE
    )
    gradient_precision: str = option(
        "fp32",
        Group.TRAINING,
        "fp32, or bf16 to send half as much between ranks, with rounding.",
        one_of("fp32", "bf16"),
        **_TUNABLE,
    )
    shard_optimizer: bool = option(
        False, Group.TRAINING, "Divide the optimiser's state among the ranks, to save memory.", **_TUNABLE
    )

    mask_probability: float = option(
        0.15,
        Group.MASKS,
        "The share of tokens that mlm masks.",
        Rule(lambda value: 0 < value <= 1, "above 0 and at most 1"),
        resume_may_change=True,
    )
    whole_word_masking: bool = option(
        False, Group.MASKS, "For mlm: mask all of a word's tokens together.", tasks=("mlm",), resume_may_change=True
    )

    candidates: int = option(
        100,
        Group.RERANKING,
        "How many of the documents that --retriever finds for a query are reranked.",
        whole(1),
        tasks=("rerank",),
        sweepable=False,
        **_TUNABLE,
    )
    negatives: int = option(5, Group.MINING, "The hard negatives for each query.", whole(1), affects_check=False)

    as_: str | None = option(
        None,
        Group.ANSWERS,
        "For embed: whether each text is a query or a document. Default: document.",
        one_of("query", "document"),
        tasks=("embed",),
        decides_rows=True,
    )
    keep_columns: list[str] | None = option(
        None,
        Group.ANSWERS,
        "Columns to copy into the predictions, such as an id; or all.",
        NAMES,
        metavar="A,B",
        decides_rows=True,
    )
    top_k: int | None = option(
        None,
        Group.ANSWERS,
        "Also give this many of the best labels, with their scores.",
        Rule(lambda value: isinstance(value, int) and 1 <= value <= 100, "a whole number from 1 to 100"),
        tasks=("mlm", "classify", "multilabel", "regress", "rerank"),
    )
    format: str = option(
        "jsonl", Group.ANSWERS, "jsonl, csv or parquet.", one_of("jsonl", "csv", "parquet"), sweepable=False
    )

    model_def: str | None = option(
        None,
        Group.MODEL,
        "a.b.f calls f() in the zoo's a/b.py. --model gives the tokenizer.",
        Rule(lambda value: re.fullmatch(r"\w+(\.\w+)+", value), "a module and a function, like a.b.f"),
    )
    batch_size: int = option(
        32, Group.MODEL, "Rows in a step, over all ranks; to predict, in a pass.", whole(1), resume_may_change=True
    )
    micro_batch_size: int | None = option(
        None,
        Group.MODEL,
        "The most rows in one rank's pass; gradients accumulate. Lower it to save memory.",
        whole(1),
        **_TUNABLE,
    )
    precision: str = option(
        "auto",
        Group.MODEL,
        "fp32, bf16, fp16, or auto to suit the hardware. int8 answers fastest on a CPU, and does not train.",
        one_of("auto", "fp32", "bf16", "fp16", "int8"),
        **_TUNABLE,
    )
    kernels: str = option(
        "torch", Group.MODEL, "torch, compile or fused. `rankyard kernels` times them.", one_of(*KERNELS), **_TUNABLE
    )
    threshold: float | None = option(
        None,
        Group.MODEL,
        "For multilabel: the score from which a label is chosen. Default: the model's own, else 0.5.",
        Rule(lambda value: 0 <= value <= 1, "from 0 to 1"),
        tasks=("multilabel",),
        resume_may_change=True,
    )
    pooling: str | None = option(
        None,
        Group.MODEL,
        "For embed: mean, cls or max. Default: the model's own, else mean.",
        one_of("mean", "cls", "max"),
        tasks=("embed",),
        resume_may_change=True,
    )

    def __post_init__(self) -> None:
        rules = {"task": one_of(*TASKS, "predict"), "model_task": one_of(*TASKS)}
        rules |= {name: each.rule for name, each in OPTIONS.items() if each.rule}
        problems = []
        for name, rule in rules.items():
            value = getattr(self, name)
            if value is not None and not rule.allows(value):
                problems.append(f"{flag(name)} is {value!r}, but it must be {rule.wording}.")
        if self.max_steps and self.epochs:
            problems.append("--max-steps and --epochs both set the length of training. Give one of them.")
        if self.best and (metrics := TASK_METRICS.get(self.task)) and self.best not in metrics:
            problems.append(f"--best is {self.best!r}, but for {self.task} it must be {either(metrics)}.")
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
        return cls(**values)

    @property
    def rows_task(self) -> str:
        """The task that the rows are for. A model that does not name its own is taken for masked LM."""
        return self.model_task or "mlm" if self.task == "predict" else self.task

    def largest_micro_batch(self, world_size: int) -> int:
        """The most rows that any rank puts through one forward pass."""
        world_size = 1 if self.task == "predict" else world_size  # More nodes must not mean smaller passes.
        local_batch_size = (self.batch_size + world_size - 1) // world_size
        return min(local_batch_size, self.micro_batch_size or local_batch_size)

    def for_input(self, name: str) -> "Settings":
        """The settings with which the input `data` or `eval_data` is read."""
        if role_of(name) == "data":
            return self
        settings = replace(self, split="all" if self.split == "all" else "validation")
        if self.task not in ("embed", "rerank"):
            return settings
        # Search is often measured on another kind of rows, so the training file's columns are only preferred.
        named = {"text": self.text_column, "pair": self.pair_column, "negative": self.negative_column}
        columns = {role: column for role, column in named.items() if column and not column.isdecimal()}
        layout = {"columns": columns} if columns else self.model_layout
        return replace(settings, text_column=None, pair_column=None, negative_column=None, model_layout=layout)

    def preparation(self, tokenizer_fingerprint: str) -> str:
        """The cache key of prepared data, apart from the files. Packed text is the same for any length."""
        key = {
            name: getattr(self, name) for name in ("task", *READING, "model_task", "model_layout", "tokenizer_words")
        }
        key |= {"format": PREPARED_FORMAT, "tokenizer": tokenizer_fingerprint}
        key["max_length"] = None if self.task in ("mlm", "predict") else self.max_length
        if self.model_awaited:  # The others are then only foreseen, so no job with another model may share the data.
            key["awaited"] = [self.model_awaited, self.model_decides]
        return json.dumps(key, sort_keys=True)

    def recipe(self, tokenizer_fingerprint: str) -> str:
        """What a node needs to know of an input: which of its files are read, and the key of their prepared data."""
        return Recipe(self.task, self.split or "train", self.preparation(tokenizer_fingerprint)).to_json()


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings) if each.metadata}
READING = tuple(name for name, each in OPTIONS.items() if each.decides_rows)


def options_of(action: str) -> dict[str, Option]:
    return {name: each for name, each in OPTIONS.items() if each.is_for(action)}


def flag(name: str) -> str:
    return "--" + role_of(name).removesuffix("_").replace("_", "-")
