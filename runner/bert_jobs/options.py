"""The keyword arguments of the built-in jobs. Each is the flag of the same name; None leaves its default."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..bert.model_defaults import usual_split
from ..bert.settings import OPTIONS, Settings, flag, options_of
from ..bert.tasks import TASKS
from ..contract.text import either
from ..errors import RankyardError, did_you_mean, refuse


def option_names(action: str) -> list[str]:
    return [*["task"] * (action != "mine"), *options_of(action), *["predict_task"] * (action == "prepare")]


def as_settings(action: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's options that have a value, as the trainer's settings."""
    given, known = given_options(options), option_names(action)
    refuse([f"{action} has no option {name}. {did_you_mean(name, known)}" for name in given if name not in known])
    if action == "predict" or "predict_task" in given:
        if task := given.pop("task" if action == "predict" else "predict_task", None):
            require_task(task)
            given["model_task"] = task
        given["task"] = "predict"
    elif action == "mine":
        given["task"] = "embed"
    elif action != "prepare" and "task" in given:
        require_task(given["task"])
    return given


def as_options(action: str, settings: Settings) -> dict[str, Any]:
    """The inverse: the options that give these settings, less those that would be the same if they were left out."""
    values, undecided = asdict(settings) | {"predict_task": settings.model_task}, settings.model_decides or []
    usual = asdict(Settings()) | {"task": None, "max_length": None, "split": usual_split(action, settings.task)}
    if action == "predict":
        values["task"] = (
            settings.model_task
            if settings.model_task in ("embed", "rerank") and "model_task" not in undecided
            else None
        )
    names = [name for name in option_names(action) if name not in undecided]
    return {name: values[name] for name in names if values[name] not in (None, usual.get(name))}


def as_words(flags: Mapping[str, Any]) -> list[str]:
    """Options as a command line has them. One that is None is left out."""
    words = []
    for name, value in flags.items():
        if value is True:
            words.append(flag(name))
        elif value is False:
            words += [flag(f"no_{name}")] if getattr(Settings, name, False) is None else []
        elif value is not None:
            words += [flag(name), ",".join(value) if isinstance(value, list) else str(value)]
    return words


def require_one_evaluation(given: Mapping[str, Any], has_eval_data: bool) -> None:
    if has_eval_data and "eval_split" in given:
        raise RankyardError("--eval-data and --eval-split both say what to evaluate on. Give one of them.")
    for name in ("eval_every", "best", "patience"):
        if name in given and not has_eval_data and "eval_split" not in given:
            raise RankyardError(f"{flag(name)} needs something to evaluate. Add --eval-data, or --eval-split 0.1.")


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have a value, with the lists as lists."""
    given = {name: value for name, value in options.items() if value is not None}
    if "label_names" in given:
        given["label_names"] = _label_names(given["label_names"])
    if "keep_columns" in given:
        given["keep_columns"] = _names(given["keep_columns"])
    return given


def _names(value: Sequence[str] | str) -> list[str]:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)


def _label_names(value: Sequence[str] | str | Path) -> list[str]:
    if not isinstance(value, Path) and (not isinstance(value, str) or "," in value):
        return _names(value)
    try:
        lines = Path(value).expanduser().read_text("utf-8-sig").strip().splitlines()
    except (OSError, UnicodeError) as error:
        raise RankyardError(
            f"--label-names is {value}, but that cannot be read ({error}). "
            "Give names with commas between them, or a UTF-8 file with one on each line."
        ) from None
    return [line.strip() for line in lines]


def require_task(task: str | None) -> None:
    if task not in TASKS:
        raise RankyardError(f"--task is {task or 'missing'}, but it must be {either(TASKS)}.")


def refuse_unused(given: Mapping[str, Any], task: str) -> None:
    """The task would pass over them, and leave the user believing otherwise."""
    refuse(
        [
            f"{flag(name)} is for {' and '.join(each.tasks)}, but the task is {task}. Leave it out."
            for name, each in OPTIONS.items()
            if each.tasks and task not in each.tasks and given.get(name) not in (None, getattr(Settings, name))
        ]
    )
