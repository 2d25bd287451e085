"""The flags of train, evaluate, predict and prepare. Their defaults are applied later, so that --resume can tell."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

_DATA = "A file, folder, glob or s3:// address: text, CSV, TSV, JSONL or Parquet, perhaps gzipped."
_MODEL = "A hub name, a folder, a run, RUN/checkpoints/step-N, or an s3:// prefix."

Data = Annotated[str, Option("--data", help=_DATA)]
TrainData = Annotated[str | None, Option("--data", help=_DATA)]
EvalData = Annotated[str | None, Option("--eval-data", help="Data to evaluate on, in the same forms.")]
LabelColumn = Annotated[str | None, Option(help="The label's column, by name or number. Default: the plain choice.")]
Model = Annotated[str, Option("--model", help=_MODEL)]
BaseModel = Annotated[str | None, Option("--model", help=f"{_MODEL} Default: google-bert/bert-base-uncased.")]
MaskProbability = Annotated[float | None, Option(help="The share of tokens that mlm masks. Default: 0.15.")]


@dataclass
class TextFlags:
    """How a row becomes tokens."""

    text_column: Annotated[
        str | None, Option(help="The text's column, by name or number. Default: the plain choice.")
    ] = None
    pair_column: Annotated[str | None, Option(help="The column of a sentence pair's second text.")] = None
    max_length: Annotated[
        int | None, Option(help="Tokens in a row. Default: as the model was trained here, else 128.")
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


@dataclass
class TrainingFlags:
    """What only `train` takes."""

    from_scratch: Annotated[
        bool | None, Option("--from-scratch", help="Take only --model's configuration and tokenizer, not its weights.")
    ] = None
    max_steps: Annotated[int | None, Option(help="How many steps to train for, instead of --epochs.")] = None
    epochs: Annotated[float | None, Option(help="How many times to go through the data. Default: 3.")] = None
    learning_rate: Annotated[float | None, Option(help="AdamW's highest learning rate. Default: 5e-5.")] = None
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
    checkpoint_every: Annotated[
        int | None, Option(metavar="STEPS", help="Save this often, besides every 10 minutes and at the end.")
    ] = None
    keep_checkpoints: Annotated[
        int | None,
        Option(help="How many of the newest checkpoints to keep. Default: 2."),
    ] = None
