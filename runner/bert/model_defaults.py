"""The settings that a job takes from its model, unless they are given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .model_files import NOTES_KEY, Reader, answering_length, longest_input, own_length, read_config, task_of
from .sentence_files import read_prompts
from .settings import Settings

FROM_THE_MODEL = (
    "max_length",
    "model_def",
    "model_layout",
    "model_task",
    "long_texts",
    "query_prefix",
    "document_prefix",
)


def with_models_defaults(action: str, settings: Settings, given: Mapping[str, Any], read: Reader) -> Settings:
    config = read_config(read)
    notes, own_task = config.get(NOTES_KEY, {}), task_of(read)
    task = given.get("task") or own_task or "mlm"
    settings = replace(settings, task=task, model_def=settings.model_def or notes.get("model_def"))
    if task == "predict":
        settings = replace(settings, model_task=settings.model_task or own_task)
    if task == "predict" or (action in ("evaluate", "mine") and task != "mlm"):
        length = answering_length(read)
    else:
        usual = min(Settings.max_length, longest_input(config) or Settings.max_length)
        length = notes.get("max_length") or own_length(read) or usual
    if settings.rows_task in ("classify", "multilabel"):
        settings = replace(settings, long_texts=settings.long_texts or notes.get("long_texts"))
    if settings.rows_task == "tag" and (action == "evaluate" or task == "predict"):
        settings = replace(settings, tokenizer_words=not notes.get("splits_words"))
    if settings.rows_task == "embed":
        own: dict[str, Any] = dict(zip(("query_prefix", "document_prefix"), read_prompts(read), strict=True))
        settings = replace(settings, **{name: text for name, text in own.items() if getattr(settings, name) is None})
    layout = settings.model_layout
    if layout is None and notes and task != "mlm" and notes.get("task") != "mlm":
        layout = notes.get("layout")
    split = settings.split or usual_split(action, task)
    return replace(settings, max_length=given.get("max_length") or length, model_layout=layout, split=split)


def usual_split(action: str, task: str) -> str:
    return "test" if action == "evaluate" or task == "predict" else "train"


def with_awaited_defaults(action: str, settings: Settings, read: Reader) -> Settings:
    """For a job that was submitted before its model was made: settle what the client could only foresee."""
    if not (undecided := settings.model_decides):
        return settings
    given = {name: getattr(settings, name) for name in ("task", "max_length") if name not in undecided}
    blank: dict[str, Any] = dict.fromkeys({*undecided, "model_awaited", "model_decides"} - {"max_length"})
    return with_models_defaults(action, replace(settings, **blank), given, read)
