"""The flags of train, evaluate, predict and prepare. Their defaults are applied later, so that --resume can tell."""

from pathlib import Path
from typing import Annotated

from typer import Option

_DATA = "A file, folder, glob or s3:// address: text, CSV, TSV, JSONL or Parquet, perhaps gzipped."
_MODEL = "A hub name, a folder, a run, RUN/checkpoints/step-N, or an s3:// prefix."

Data = Annotated[str, Option("--data", help=_DATA)]
TrainData = Annotated[str | None, Option("--data", help=_DATA)]
EvalData = Annotated[str | None, Option("--eval-data", help="Data to evaluate on, in the same forms.")]
TextColumn = Annotated[str | None, Option(help="The text's column, by name or number. Default: the plain choice.")]
PairColumn = Annotated[str | None, Option(help="The column of a sentence pair's second text.")]
LabelColumn = Annotated[str | None, Option(help="The label's column, by name or number. Default: the plain choice.")]
MaxLength = Annotated[int | None, Option(help="Tokens in a row. Default: as the model was trained here, else 128.")]

Model = Annotated[str, Option("--model", help=_MODEL)]
BaseModel = Annotated[str | None, Option("--model", help=f"{_MODEL} Default: google-bert/bert-base-uncased.")]
ModelZoo = Annotated[Path | None, Option(help="The folder of code that defines your own model.")]
ModelDef = Annotated[str | None, Option(help="a.b.f calls f() in the zoo's a/b.py. --model gives the tokenizer.")]
FromScratch = Annotated[
    bool | None, Option("--from-scratch", help="Take only --model's configuration and tokenizer, not its weights.")
]

BatchSize = Annotated[int | None, Option(help="Rows in a step, over all ranks. Default: 32.")]
MicroBatchSize = Annotated[
    int | None, Option(help="The most rows in one rank's pass; gradients accumulate. Lower it to save memory.")
]
Precision = Annotated[str | None, Option(help="auto, fp32, bf16 or fp16. Default: auto, the hardware's fastest.")]
MaskProbability = Annotated[float | None, Option(help="The share of tokens that mlm masks. Default: 0.15.")]
MaxSteps = Annotated[int | None, Option(help="How many steps to train for, instead of --epochs.")]
Epochs = Annotated[float | None, Option(help="How many times to go through the data. Default: 3.")]
LearningRate = Annotated[float | None, Option(help="AdamW's highest learning rate. Default: 5e-5.")]
WarmupSteps = Annotated[int | None, Option(help="Steps over which the rate rises. Default: 6% of all steps.")]
Schedule = Annotated[str | None, Option(help="After warm-up: linear decay, or constant. Default: linear.")]
WeightDecay = Annotated[float | None, Option(help="Except for biases and LayerNorm. Default: 0.01.")]
MaxGradNorm = Annotated[float | None, Option(help="Clip gradients to this norm; 0 does not clip. Default: 1.")]
Seed = Annotated[int | None, Option(help="Decides the order of rows, masks, dropout and new weights. Default: 0.")]
EvalEvery = Annotated[int | None, Option(metavar="STEPS", help="Evaluate this often, besides at the end.")]
CheckpointEvery = Annotated[
    int | None, Option(metavar="STEPS", help="Save this often, besides every 10 minutes and at the end.")
]
KeepCheckpoints = Annotated[int | None, Option(help="How many of the newest checkpoints to keep. Default: 2.")]
