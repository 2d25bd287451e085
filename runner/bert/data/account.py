"""Says what was read: as `data` for the summary, and as lines for the log."""

from collections.abc import Sequence
from typing import Any

from ...contract.text import counted, some_of
from ..settings import flag
from .facts import InputFacts, SourceFacts
from .grouping import grouped

_MOST_FILES = 100  # In the summary.
_MOST_NAMES = 5  # In a line of the log.
_MOST_LABELS = 30


def describe(inputs: list[InputFacts], max_length: int) -> str:
    """What was read, for the log."""
    return "\n".join(line for facts in inputs for line in _lines(facts, max_length))


def accounts(inputs: list[InputFacts]) -> dict[str, Any]:
    """The same for the summary, under `data` and `eval_data`."""
    return {facts.name: _account(facts) for facts in inputs}


def _account(facts: InputFacts) -> dict[str, Any]:
    """The input's entry in summary.json."""
    return {
        "file_count": len(facts.sources),
        "files": [_file_entry(source) for source in facts.sources[:_MOST_FILES]],
        "passed_over_count": len(facts.passed_over),
        "passed_over": dict(list(facts.passed_over.items())[:_MOST_FILES]),
        "rows": facts.rows,
        "held_out": facts.held_out,
        "also_in_data": facts.also_in_data,
        "metric": facts.metric,
        "labels": dict(facts.label_counts.most_common()),
        "skipped": {reason: count for reason, (count, _) in _skipped(facts).items()},
        "cut": sum(source.cut for source in facts.sources),
        "notices": _notices(facts),
    }


def _lines(facts: InputFacts, max_length: int) -> list[str]:
    entry = _account(facts)
    lines = [f"{flag(facts.name)}: {counted(facts.rows, 'row')} from {_some([each.name for each in facts.sources])}"]
    read_alike = grouped((_how_it_was_read(source), source.name) for source in facts.sources)
    for how, names in list(read_alike.items())[:_MOST_NAMES]:
        lines.append(how if len(read_alike) == 1 else f"{_some(names)}: {how}")
    if len(read_alike) > _MOST_NAMES:
        lines.append(f"The other files were read in {len(read_alike) - _MOST_NAMES:,} more ways: see summary.json.")
    for reason, names in grouped((reason, name) for name, reason in facts.passed_over.items()).items():
        lines.append(f"passed over {_some(names)}: {reason}")
    if labels := entry["labels"]:
        lines.append(f"{counted(len(labels), 'label')}: {_label_counts(labels)}")
    if scores := facts.score_range:
        lines.append(f"scores from {scores[0]:g} to {scores[1]:g}")
    for reason, (count, where) in _skipped(facts).items():
        lines.append(f"skipped {counted(count, 'row')}, first at {where}: {reason}")
    if entry["cut"]:
        lines.append(cut_line(entry["cut"], max_length))
    if windowed := sum(source.windowed for source in facts.sources):
        lines.append(f"read {counted(windowed, 'long row')} in windows of {max_length} tokens, dropping nothing")
    if facts.held_out:
        is_packed = facts.layout.get("task") == "mlm"
        rows = counted(facts.held_out, "packed row" if is_packed else "row")
        lines.append(f"held out {rows} to evaluate on")
    if facts.also_in_data:
        lines.append(
            f"warning: the text of {counted(facts.also_in_data, 'row')} is in --data too, which flatters the figures"
        )
    lines += entry["notices"]
    return [lines[0], *(f"  {line}" for line in lines[1:])]


def cut_line(rows: int, max_length: int) -> str:
    return f"cut {counted(rows, 'row')} to --max-length {max_length}"


def unknown_line(rows: int) -> str:
    return (
        f"warning: the model reads {counted(rows, 'row')} mostly as [UNK], as its tokenizer lacks their words. "
        "Choose a --model for their language."
    )


def _file_entry(source: SourceFacts) -> dict[str, Any]:
    names = ("format", "header", "first_line", "columns", "unused_columns", "rows")
    return {"name": source.name} | {name: getattr(source.reading, name) for name in names}


def _how_it_was_read(source: SourceFacts) -> str:
    reading = source.reading
    parts = [reading.format]
    if reading.header is not None:
        parts[0] += (
            f" {'with a' if reading.header else 'with no'} header, rows from {reading.unit} {reading.first_line}"
        )
    if reading.columns:
        parts.append(", ".join(f"{role} from column {_shown(name)}" for role, name in reading.columns.items()))
    if reading.kept_columns:
        parts.append(f"kept: {_some([_shown(name) for name in reading.kept_columns], _MOST_LABELS)}")
    if reading.unused_columns:
        parts.append(f"unused: {_some([_shown(name) for name in reading.unused_columns], _MOST_LABELS)}")
    return "; ".join(parts)


def _skipped(facts: InputFacts) -> dict[str, tuple[int, str]]:
    """For each reason, how many rows were skipped and where the first of them is."""
    found: dict[str, tuple[int, str]] = {}
    for source in facts.sources:
        for reason, (count, line) in source.reading.skipped.items():
            before, where = found.get(reason, (0, source.place(line)))
            found[reason] = before + count, where
    for label, name in facts.matched.items():
        if name is None:
            found[f"the label {label!r} marks a row that has none"] = facts.labels[label]
    return found


def _notices(facts: InputFacts) -> list[str]:
    by_notice = grouped((notice, source.name) for source in facts.sources for notice in source.reading.notices)
    whole = list(facts.notices)
    if unknown := sum(source.unknown for source in facts.sources):
        whole.append(unknown_line(unknown))
    if len(facts.sources) == 1:
        return [*by_notice, *whole]
    notices = [f"{_some(names)}: {notice}" for notice, names in by_notice.items()]
    if len(notices) > _MOST_LABELS:
        notices[_MOST_LABELS:] = [f"There are {len(notices) - _MOST_LABELS:,} more notices about single files."]
    return notices + whole


def _label_counts(labels: dict[str, int]) -> str:
    counts = [f"{_shown(name)} {count:,}" for name, count in labels.items()]
    if len(counts) <= _MOST_LABELS:
        return ", ".join(counts)
    return f"{', '.join(counts[:_MOST_NAMES])}, and {len(counts) - _MOST_NAMES - 1:,} more, down to {counts[-1]}"


def _some(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    return some_of(list(names), most) or "no files"


def _shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
