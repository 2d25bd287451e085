"""The flags of train, evaluate, predict and prepare. Their defaults are applied later, so that --resume can tell."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

_DATA = "A file, folder, glob or s3:// address: text, CSV, TSV, JSON, Parquet, Arrow, Excel or CoNLL. Repeatable."
TASKS = "mlm, classify, multilabel, regress, tag or embed"
_MODEL = "A hub name, a folder, a run or sweep (also an unfinished one), RUN/checkpoints/step-N, or an s3:// prefix."

Data = Annotated[list[str], Option("--data", help=_DATA)]
TrainData = Annotated[list[str] | None, Option("--data", help=_DATA)]
EvalData = Annotated[list[str] | None, Option("--eval-data", help="Data to evaluate on, in the same forms.")]
Model = Annotated[str, Option("--model", help=_MODEL)]
BaseModel = Annotated[str | None, Option("--model", help=f"{_MODEL} Default: google-bert/bert-base-uncased.")]
OtherModel = Annotated[str | None, Option("--model", help=_MODEL)]
KeepColumns = Annotated[
    str | None, Option(metavar="A,B", help="Columns to copy into the predictions, such as an id; or all.")
]


@dataclass
class TextFlags:
    """How the data's text is read."""

    text_column: Annotated[
        str | None, Option(help="The text's column, by name or number. Default: the plain choice.")
    ] = None
    pair_column: Annotated[str | None, Option(help="The column of a sentence pair's second text.")] = None
    max_length: Annotated[
        int | None,
        Option(help="Tokens in a row. Default: as the model was trained here; else 128 to train, or all it can take."),
    ] = None
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether the first row names the columns. Default: as it looks."),
    ] = None
    encoding: Annotated[str | None, Option(help="Of text files, such as cp1252 or utf-16. Default: UTF-8.")] = None
    skip_bad_rows: Annotated[
        bool | None, Option("--skip-bad-rows", help="Skip and count faulty rows, instead of refusing the file.")
    ] = None
    split: Annotated[
        str | None,
        Option(help="Which of a folder's splits --data means: train, validation or test; or all, for every file."),
    ] = None


@dataclass
class LabelFlags:
    """Where its labels are."""

    label_column: Annotated[
        str | None,
        Option(help="The column of the label, score or tags, by name or number. Default: the plain choice."),
    ] = None
    label_names: Annotated[
        str | None,
        Option(metavar="A,B|FILE", help="The names of labels that the data gives as 0, 1 and so on, in that order."),
    ] = None
    negative_column: Annotated[str | None, Option(help="For embed: the column of a triplet's unrelated text.")] = None


@dataclass
class MaskFlags:
    """What masked LM hides."""

    mask_probability: Annotated[float | None, Option(help="The share of tokens that mlm masks. Default: 0.15.")] = None
    whole_word_masking: Annotated[
        bool | None, Option("--whole-word-masking", help="For mlm: mask all of a word's tokens together.")
    ] = None


@dataclass
class ModelFlags:
    """How the model is made and run."""

    model_zoo: Annotated[Path | None, Option(help="The folder of code that defines your own model.")] = None
    model_def: Annotated[
        str | None, Option(help="a.b.f calls f() in the zoo's a/b.py. --model gives the tokenizer.")
    ] = None
    batch_size: Annotated[int | None, Option(help="Rows in a step, over all ranks. Default: 32.")] = None
    micro_batch_size: Annotated[
        int | None, Option(help="The most rows in one rank's pass; gradients accumulate. Lower it to save memory.")
    ] = None
    precision: Annotated[
        str | None, Option(help="auto, fp32, bf16 or fp16. Default: auto, the hardware's fastest.")
    ] = None
    kernels: Annotated[
        str | None, Option(help="torch, compile or fused. `rankyard kernels` times them. Default: torch.")
    ] = None
    threshold: Annotated[
        float | None,
        Option(help="For multilabel: the score from which a label is chosen. Default: the model's own, else 0.5."),
    ] = None
    pooling: Annotated[str | None, Option(help="For embed: mean, cls or max. Default: the model's own, else mean.")] = (
        None
    )


@dataclass
class AnswerFlags:
    """What `predict` writes."""

    keep_columns: KeepColumns = None
    top_k: Annotated[int | None, Option(help="Also give this many of the best labels, with their scores.")] = None
    format: Annotated[str | None, Option(help="jsonl or csv. Default: jsonl.")] = None


@dataclass
class TrainingFlags:
    """How it trains."""

    labels_as_written: Annotated[
        bool | None,
        Option("--labels-as-written", help="Take every label for a class, even one like 0.5, 'a,b' or -."),
    ] = None
    from_scratch: Annotated[
        bool | None, Option("--from-scratch", help="Take only --model's configuration and tokenizer, not its weights.")
    ] = None
    max_steps: Annotated[int | None, Option(help="How many steps to train for, instead of --epochs.")] = None
    epochs: Annotated[float | None, Option(help="How many times to go through the data. Default: 3.")] = None
    optimizer: Annotated[
        str | None, Option(help="adamw, or lamb for batches of thousands of rows. Default: adamw.")
    ] = None
    learning_rate: Annotated[float | None, Option(help="The highest learning rate. Default: 5e-5.")] = None
    warmup_steps: Annotated[
        int | None,
        Option(help="Steps over which the rate rises. Default: 6% of all steps."),
    ] = None
    schedule: Annotated[str | None, Option(help="After warm-up: linear decay, or constant. Default: linear.")] = None
    weight_decay: Annotated[float | None, Option(help="Except for biases and LayerNorm. Default: 0.01.")] = None
    max_grad_norm: Annotated[
        float | None,
        Option(help="Clip gradients to this norm; 0 does not clip. Default: 1."),
    ] = None
    seed: Annotated[
        int | None, Option(help="Decides the order of rows, masks, dropout and new weights. Default: 0.")
    ] = None
    eval_every: Annotated[int | None, Option(metavar="STEPS", help="Evaluate this often, besides at the end.")] = None
    eval_split: Annotated[
        float | None, Option(metavar="SHARE", help="Hold out this share of --data to evaluate on, such as 0.1.")
    ] = None
    best: Annotated[
        str | None, Option(metavar="METRIC", help="Make the model of the step that is best by this, not of the last.")
    ] = None
    patience: Annotated[
        int | None, Option(metavar="N", help="Stop once N evaluations in a row are no better than the best.")
    ] = None
    checkpoint_every: Annotated[
        int | None, Option(metavar="STEPS", help="Save this often, besides every 10 minutes and at the end.")
    ] = None
    keep_checkpoints: Annotated[
        int | None,
        Option(help="How many of the newest checkpoints to keep. Default: 2."),
    ] = None
    gradient_precision: Annotated[
        str | None, Option(help="fp32, or bf16 to send half as much between ranks, with rounding. Default: fp32.")
    ] = None
    shard_optimizer: Annotated[
        bool | None, Option("--shard-optimizer", help="Divide the optimiser's state among the ranks, to save memory.")
    ] = None
