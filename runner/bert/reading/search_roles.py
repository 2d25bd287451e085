"""Chooses the columns of queries, documents and wrong answers, as `roles` does for the other tasks."""

from ...errors import RankyardError
from .columns import Column, ColumnPicker
from .names import JUDGEMENT, LABELS, NEGATIVES, NUMBERED_NEGATIVE, PAIRS, POSITIVE_PAIRS, SCORES, TEXTS
from .roles import flat, score_candidates, take_flagged_texts, take_usual_pair


def choose_text_to_embed(picker: ColumnPicker) -> None:
    """Of a file of pairs, the documents or else the queries. If a `pair` is left, it is joined to `text`, its title."""
    roles, is_query = picker.roles, picker.context.settings.as_ == "query"
    take_flagged_texts(picker)
    if is_query and not roles and picker.named("_id") and "corpus." in (name := picker.context.file.name):
        raise RankyardError(f"{name} holds documents, but --as is query. Give the file of queries as --data.")
    if not roles and all(map(picker.named, ("_id", "title", "text"))):
        picker.take_pair([("title", "text")])
    if not roles:
        remembered = picker.context.layout.get("columns", {})
        for role in ("text", "pair") if is_query else ("pair", "text"):
            if not roles and (column := picker.remembered(remembered.get(role))):
                roles["text"] = column.position
    if not roles:
        picker.take_pair(POSITIVE_PAIRS)
        take_usual_pair(picker)
        roles.pop("pair" if is_query else "text", None)
    if roles.keys() == {"pair"}:
        roles["text"] = roles.pop("pair")
    picker.take_known("text", TEXTS, flat(picker.free))
    picker.take_only("text", picker.text_candidates(flat(picker.filled)))


def choose_for_search(picker: ColumnPicker) -> None:
    settings, roles = picker.context.settings, picker.roles
    take_flagged_texts(picker)
    if picker.named("query-id") and picker.named("corpus-id"):
        raise RankyardError(f"{picker.context.file.name} holds only ids. Give the folder that has qrels/ in it.")
    wanted = settings.negative_column
    for name in [] if not wanted else [wanted] if picker.matching(wanted) else wanted.split(","):
        _add_negative(picker, picker.find(name.strip(), "--negative-column"))
    picker.take_named("label", settings.label_column, "--label-column")
    remembered = picker.context.layout.get("columns", {})
    if picker.remembered(remembered.get("pair")):
        picker.take_remembered(["text", "pair", "negative"])
    elif "pair" not in roles and "label" in remembered and not picker.named(*(second for _, second in PAIRS)):
        picker.take_remembered(["text", "label"])
    picker.take_pair(POSITIVE_PAIRS)
    take_usual_pair(picker)
    has_label = "label" in roles or any(not column.is_numeric for column in picker.named(*LABELS))
    if "pair" in roles or has_label:
        picker.take_known("text", TEXTS)
    prose = [column for column in picker.filled if column.is_prose and column.key not in LABELS]
    if "text" not in roles and "pair" not in roles and len(prose) in (2, 3):
        picker.take_only("text", [prose.pop(0)])
        has_label = False
    if "text" in roles and "pair" not in roles and not has_label and len(prose) in (1, 2):
        for role, column in zip(("pair", "negative"), prose, strict=False):
            picker.take_only(role, [column])
    picker.take_known("text", TEXTS)
    picker.take_only("text", picker.text_candidates(picker.filled))
    if "pair" in roles or "negative" in roles or settings.task == "rerank":
        picker.take_only("pair", [column for column in picker.filled if column.is_prose])
        picker.take_known("negative", NEGATIVES)
        for column in [each for each in picker.free if not wanted and NUMBERED_NEGATIVE.fullmatch(each.key)]:
            _add_negative(picker, column.position)
        if "negative" in roles:
            roles.pop("label", None)
            picker.take_known("teacher", ["scores", "pos_scores"])
            picker.take_known("teacher of negatives", ["neg_scores"])
        elif settings.task == "rerank":
            _take_relevance(picker)
        else:
            _take_pair_score(picker)
        return
    picker.take_known("label", LABELS)
    if "label" not in roles and not picker.filled:
        raise RankyardError(
            f"{picker.context.file.name} has only one column of text. "
            "--task embed needs a second text that goes with each, or to evaluate, a label for each."
        )
    picker.take_only("label", picker.label_candidates(picker.filled))


def _add_negative(picker: ColumnPicker, position: int) -> None:
    taken = sum(role.startswith("negative") for role in picker.roles)
    picker.roles[f"negative {taken + 1}" if taken else "negative"] = position


def _take_relevance(picker: ColumnPicker) -> None:
    """With none, every pair is taken for a match."""
    if "label" in picker.roles:
        picker.roles["score"] = picker.roles.pop("label")
    picker.take_remembered(["score"])
    named = picker.named("label", "labels", "relevant", "is_relevant") or picker.named(*SCORES, *LABELS)
    if found := named or score_candidates(picker):
        picker.take_only("score", found)


def _take_pair_score(picker: ColumnPicker) -> None:
    """Pairs with classes, as in NLI, are no matching pairs: a third of them contradict each other."""
    context, roles = picker.context, picker.roles
    flagged = picker.columns[roles.pop("label")] if "label" in roles else None
    is_pair_flagged = bool(context.settings.text_column and context.settings.pair_column)
    if flagged:
        scores, classes = ([flagged], []) if flagged.is_numeric else ([], [flagged])
    else:
        scores = [column for column in score_candidates(picker) if column.position not in picker.table.class_names]
        if is_pair_flagged and context.reading.header is not False:  # The way out if the numbers are, say, years.
            scores = [column for column in scores if column.key in SCORES + LABELS or _may_judge(column)]
        classes = [column for column in picker.named(*LABELS) if column.values]
        if context.reading.header is False:
            classes = [column for column in picker.filled if column.repeats and not column.is_prose]
    if scores:
        if not flagged:
            picker.take_remembered(["score"])
        picker.take_only("score", scores)
        return
    were_unused = context.layout.get("unused_columns", []) if context.layout.get("task") == "embed" else []
    classes = [column for column in classes if picker.table.title(column.position) not in were_unused]
    if classes and not is_pair_flagged:
        raise RankyardError(
            f"{context.file.name} has pairs with classes in column {picker.titles(classes)}, but --task embed takes "
            "every pair for a match. If all rows match, give --text-column and --pair-column. "
            "Otherwise use --task classify. For triplets, give those two flags and --negative-column."
        )


def _may_judge(column: Column) -> bool:
    return len(set(column.values)) > 1 and all(map(JUDGEMENT.fullmatch, column.values))
