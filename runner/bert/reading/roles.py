"""Gives each of a task's roles a column: by a flag, as the model remembers, by its name, or by what it holds."""

from .cells import cell_list
from .columns import Column, ColumnPicker, takes_pairs
from .labels import switch_value
from .names import (
    LABEL_LISTS,
    LABELS,
    LIKELY_PAIRS,
    PAIRS,
    POSITIVE_PAIRS,
    SCORES,
    SPANS,
    TAGS,
    TEXTS,
    WORDS,
)


def take_flagged_texts(picker: ColumnPicker) -> None:
    picker.take_named("text", picker.context.settings.text_column, "--text-column")
    picker.take_named("pair", picker.context.settings.pair_column, "--pair-column")


def flat(columns: list[Column]) -> list[Column]:
    return [column for column in columns if not column.is_list]


def choose_texts_and_label(picker: ColumnPicker) -> None:
    context = picker.context
    task, layout = context.settings.task, context.layout
    target = {"classify": "label", "multilabel": "label", "regress": "score"}.get(task)
    take_flagged_texts(picker)
    if task == "multilabel":
        _take_named_indicators(picker)
    if target and not picker.indicators:
        picker.take_named(target, context.settings.label_column, "--label-column")
    pair = layout.get("columns", {}).get("pair")
    # The model is no guide if its pairs had other names, or if it was trained for another task on single texts.
    if not picker.remembered(pair) and (pair or task not in ("predict", layout.get("task"))):
        take_usual_pair(picker)
    picker.take_remembered(["text", "pair", target] if target and not picker.indicators else ["text", "pair"])
    take_usual_pair(picker)
    picker.take_known("text", TEXTS, flat(picker.free))
    if task == "predict" and context.settings.model_task == "tag":
        picker.take_known("text", WORDS)
    if task == "classify":
        picker.take_known("label", LABELS, [column for column in picker.free if column.most_items <= 1])
        picker.take_known("label", LABELS)

    candidates = picker.text_candidates(flat(picker.filled))
    if "text" not in picker.roles and len(candidates) == 2 and "pair" in layout.get("columns", {}):
        picker.take_only("text", candidates[:1])
        picker.take_only("pair", candidates[1:])
    picker.take_only("text", candidates)
    if task == "classify":
        picker.take_only("label", picker.label_candidates(flat(picker.filled) or picker.filled))
    elif task == "multilabel":
        _take_labels(picker)
    elif task == "regress":
        picker.take_only("score", score_candidates(picker))
    if not takes_pairs(context):
        picker.roles.pop("pair", None)


def take_usual_pair(picker: ColumnPicker) -> None:
    task = picker.context.settings.task
    picker.take_pair(PAIRS)
    if picker.named("text"):
        return
    prose = [column.key for column in picker.free if column.is_prose or task in ("regress", "embed", "rerank")]
    lacks_label = task in ("classify", "multilabel") and len(picker.free) + len(picker.roles) < 3
    if not lacks_label:
        picker.take_pair([(first, second) for first, second in LIKELY_PAIRS + POSITIVE_PAIRS if second in prose])


def _take_named_indicators(picker: ColumnPicker) -> None:
    wanted = picker.context.settings.label_column
    if wanted and "," in wanted and not picker.matching(wanted):
        for name in wanted.split(","):
            picker.indicators.append(picker.find(name.strip(), "--label-column"))
    elif not wanted:
        found = [picker.remembered(name) for name in picker.context.layout.get("label_columns", [])]
        if all(found):
            picker.indicators = [column.position for column in found if column]


def _take_labels(picker: ColumnPicker) -> None:
    if "label" in picker.roles or picker.indicators:
        return
    picker.take_known("label", ["chosen"])  # As `predict` writes them.
    switches = [column for column in flat(picker.filled) if _is_switch(column)]
    digits = [column for column in switches if column.is_numeric]
    picker.take_known("label", LABEL_LISTS, [column for column in picker.free if column not in switches])
    if "label" not in picker.roles and len(switches) > 1:
        picker.indicators = [column.position for column in (digits if len(digits) > 1 else switches)]
        return
    picker.take_known("label", LABELS)
    others = [column for column in picker.filled if not column.is_id]
    picker.take_only("label", [column for column in others if column.is_list] or picker.label_candidates(others))


def _is_switch(column: Column) -> bool:
    """Most cells are 0 or 1, or -1 for unknown. The others are then faults of their rows, not a reason to drop it."""
    count = sum(value == "-1" or switch_value(value) is not None for value in column.values)
    return count > 0.75 * len(column.values) and not column.is_id


def score_candidates(picker: ColumnPicker) -> list[Column]:
    numeric = [column for column in picker.filled if column.is_numeric]
    for names in (SCORES[:1], SCORES, ["label", "labels", "target"]):
        if found := [column for column in numeric if column.key in names]:
            return found
    # A column that is named as a score but holds none gets the error that shows its first cell.
    return picker.named(*SCORES) or [column for column in numeric if not column.is_id]


def choose_words_and_tags(picker: ColumnPicker) -> None:
    settings = picker.context.settings
    picker.take_named("text", settings.text_column, "--text-column")
    picker.take_named("label", settings.label_column, "--label-column")
    if picker.context.layout.get("task") == "tag":
        picker.take_remembered(["text", "label"])
    if spans := [column for column in picker.named(*SPANS) if column.has_spans]:
        picker.take_known("label", SPANS, spans)
    if "label" in picker.roles and picker.columns[picker.roles["label"]].has_spans:
        picker.take_known("text", TEXTS)
        picker.take_only("text", picker.text_candidates(flat(picker.filled)))
    lists = [column for column in picker.filled if column.is_list or cell_list(column.values[0]) is not None]
    picker.take_known("text", WORDS)
    picker.take_known("label", TAGS, lists)
    picker.take_known("label", TAGS)
    picker.take_known("text", TEXTS, lists or None)
    candidates = [column for column in picker.filled if column in lists or not lists]
    if not picker.roles and len(candidates) == 2:
        candidates = candidates[:1]
    picker.take_only("text", candidates)
    picker.take_only("label", [column for column in picker.filled if column in lists or not lists])
