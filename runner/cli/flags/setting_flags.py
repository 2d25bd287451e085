"""The flags of the built-in jobs: one for each of the trainer's options, and those of its inputs."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from ...bert.option import ACTIONS, Group
from ...bert.tasks import TASKS as TASK_NAMES
from ...contract.text import either
from .groups import Derived

TASKS = either(TASK_NAMES)
_DATA = "A file, folder, glob or s3:// address: text, CSV, TSV, JSON, Parquet, Arrow, Excel, CoNLL or BEIR. Repeatable."
_MODEL = "A hub name, a folder, a run or sweep (also an unfinished one), RUN/checkpoints/step-N, or an s3:// prefix."

Data = Annotated[list[str], Option("--data", help=_DATA)]
TrainData = Annotated[list[str] | None, Option("--data", help=_DATA)]
EvalData = Annotated[list[str] | None, Option("--eval-data", help="Data to evaluate on, in the same forms.")]
Model = Annotated[str, Option("--model", help=_MODEL)]
BaseModel = Annotated[str | None, Option("--model", help=f"{_MODEL} Default: google-bert/bert-base-uncased.")]
OtherModel = Annotated[str | None, Option("--model", help=_MODEL)]
Retriever = Annotated[
    str | None,
    Option(help="The embedder that finds each query's candidates.", rich_help_panel=Group.RERANKING.title),
]
Teacher = Annotated[
    str | None, Option(help="A reranker, whose scores are written too.", rich_help_panel=Group.MINING.title)
]
ModelZoo = Annotated[
    Path | None, Option(help="The folder of code that defines your own model.", rich_help_panel=Group.MODEL.title)
]


def value_type(name: str) -> type:
    """bool, int, float or str. A list is one text, with commas."""
    from ...bert.settings import Settings

    annotation = Settings.__annotations__.get(name, str)
    kind: type = (get_args(annotation) or [annotation])[0]
    return kind if kind in (bool, int, float) else str


def flags_for(*actions: str) -> dict[str, Any]:
    """A flag that is left out is None, and not its default, so that --resume can tell."""
    from ...bert.settings import OPTIONS, Settings, flag

    flags = {}
    for name, option in OPTIONS.items():
        if any(map(option.is_for, actions)):
            kind, default, text = value_type(name), getattr(Settings, name), option.help
            spelled = f"{flag(name)}/{flag(f'no_{name}')}" if kind is bool and default is None else flag(name)
            if default is not None and kind is not bool and "Default:" not in text:
                text += f" Default: {f'{default:g}'.replace('e-0', 'e-') if kind is float else default}."
            described = Option(spelled, help=text, metavar=option.metavar, rich_help_panel=option.group.title)
            flags[name] = Annotated[kind | None, described]
    return flags


TrainFlags = Annotated[dict[str, Any], Derived(partial(flags_for, "train"))]
EvaluateFlags = Annotated[dict[str, Any], Derived(partial(flags_for, "evaluate"))]
PredictFlags = Annotated[dict[str, Any], Derived(partial(flags_for, "predict"))]
MineFlags = Annotated[dict[str, Any], Derived(partial(flags_for, "mine"))]
PrepareFlags = Annotated[dict[str, Any], Derived(partial(flags_for, "prepare"))]
AllFlags = Annotated[dict[str, Any], Derived(partial(flags_for, *ACTIONS))]
