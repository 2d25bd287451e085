"""The keyword arguments of the built-in jobs. Each is the flag of the same name; None leaves its default."""

from typing import TypedDict


class DataOptions(TypedDict, total=False):
    task: str | None
    text_column: str | None
    pair_column: str | None
    label_column: str | None
    max_length: int | None


class ModelOptions(DataOptions, total=False):
    model_def: str | None
    batch_size: int | None
    micro_batch_size: int | None
    precision: str | None
    mask_probability: float | None


class TrainOptions(ModelOptions, total=False):
    from_scratch: bool | None
    max_steps: int | None
    epochs: float | None
    learning_rate: float | None
    warmup_steps: int | None
    schedule: str | None
    weight_decay: float | None
    max_grad_norm: float | None
    seed: int | None
    eval_every: int | None
    checkpoint_every: int | None
    keep_checkpoints: int | None
