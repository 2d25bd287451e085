"""What is known of an input once it has been read: its sources, rows and labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from ...contract.data.file_selection import twins
from ...errors import RankyardError
from ..input_names import role_of
from ..reading.names import normalise_name
from ..reading.report import Reading, Row
from ..settings import Settings
from .encoding import EncodedRow
from .vocabulary import Vocabulary

MAX_LABELS = 100_000


class LabelUse(NamedTuple):
    rows: int  # For tags, words.
    where: str  # The file and the line at which it first appears.


@dataclass
class SourceFacts:
    name: str
    reading: Reading
    labels: dict[str, list[int]] = field(default_factory=dict)  # For each: its count, and its first line.
    cut: int = 0  # Rows that lost their end.
    windowed: int = 0  # Rows that are read in several windows.
    unknown: int = 0  # Rows of whose words the tokenizer knows few.
    most_texts: int = 0  # In a row.
    ungraded: int = 0  # Rows that do not say whether their second text is relevant to their first.
    score_range: list[float] = field(default_factory=list)

    @classmethod
    def from_values(cls, values: dict[str, Any], name: str) -> "SourceFacts":
        """The inverse of `asdict`, for the source of this name."""
        own: dict[str, Any] = {"name": name, "reading": Reading(**values["reading"])}
        return cls(**values | own)

    def place(self, line: int, file: str | None = None) -> str:
        return f"{file or self.name}, {self.reading.unit} {line}"

    def count(self, rows: Sequence[Row], encoded_rows: Sequence[EncodedRow], vocabulary: Vocabulary) -> None:
        """Add these rows. Raises for one that the model cannot take."""
        for row, encoded in zip(rows, encoded_rows, strict=True):
            if encoded.problem:
                raise RankyardError(f"{self.place(row.line, row.file)}: this row {encoded.problem}")
            self.cut += encoded.is_cut
            self.windowed += bool(encoded.token_count) and len(encoded.sequences) > 1
            self.unknown += vocabulary.is_mostly_unknown(encoded.sequences[0].ids)
            self.most_texts = max(self.most_texts, len(encoded.sequences))
            self.ungraded += row.grade is None
            for label in encoded.labels:
                self.labels.setdefault(label, [0, row.line])[0] += 1
            if len(self.labels) > MAX_LABELS:
                raise RankyardError(
                    f"{self.place(row.line)}: there are over {MAX_LABELS:,} labels. "
                    "Check --label-column, or for scores use --task regress."
                )
        if scores := [*self.score_range, *(row.score for row in encoded_rows if not math.isnan(row.score))]:
            self.score_range = [min(scores), max(scores)]


@dataclass
class InputFacts:
    """`name` is data or eval_data. The fields with defaults are filled in as the rows are put to use."""

    name: str
    sources: list[SourceFacts]
    passed_over: dict[str, str]  # Why, by the file's name.
    notices: list[str] = field(default_factory=list)
    # The model's name for each label in the files. None means that its rows have no label, and are skipped.
    matched: dict[str, str | None] = field(default_factory=dict)
    held_out: int = 0
    also_in_data: int = 0  # Rows to evaluate on whose text is trained on too.
    metric: str | None = None  # The main figure, if the rows are evaluated on.

    @classmethod
    def joined(cls, parts: Sequence["InputFacts"]) -> "InputFacts":
        """Of the inputs of one role. A source whose name an earlier input has too is told apart by a number."""
        whole = cls(role_of(parts[0].name), [], {})
        for number, part in enumerate(parts, 1):
            taken = {source.name for source in whole.sources}
            for source in part.sources:
                source.name += f" ({number})" if source.name in taken else ""
            whole.sources += part.sources
            whole.passed_over |= part.passed_over
        return whole

    @cached_property
    def labels(self) -> dict[str, LabelUse]:
        found: dict[str, LabelUse] = {}
        for source in self.sources:
            for label, (count, line) in source.labels.items():
                before = found.get(label) or LabelUse(0, source.place(line))
                found[label] = before._replace(rows=before.rows + count)
        return found

    @property
    def label_counts(self) -> Counter[str]:
        """By the model's names."""
        counts: Counter[str] = Counter()
        for label, use in self.labels.items():
            if (name := self.matched.get(label, label)) is not None:
                counts[name] += use.rows
        return counts

    @cached_property
    def label_names(self) -> list[str]:
        """The labels that the files, or --label-names, list in the order of their numbers."""
        return list(dict.fromkeys(name for source in self.sources for name in source.reading.label_names))

    @property
    def rows(self) -> int:
        return sum(source.reading.rows for source in self.sources) - self.unlabelled

    @property
    def score_range(self) -> tuple[float, float] | None:
        scores = [score for source in self.sources for score in source.score_range]
        return (min(scores), max(scores)) if scores else None

    @property
    def unlabelled(self) -> int:
        return sum(self.labels[label].rows for label, name in self.matched.items() if name is None)

    @property
    def layout(self) -> dict[str, Any]:
        """What a model that is trained on this input remembers of it."""
        return self.sources[0].reading.layout


def sources_that_agree(sources: Sequence[SourceFacts], passed_over: dict[str, str], settings: Settings) -> list[int]:
    """Which of one input's sources to use. A copy in another format joins `passed_over`.

    Raises if they are not parts of one table.
    """
    by_name = {source.name: source.reading for source in sources}
    copies = twins(by_name) if settings.split != "all" else {}
    for copy, original in copies.items():
        if by_name[copy].checksum != by_name[original].checksum:
            raise RankyardError(
                f"{copy} has the name of {original}, but other rows. Name the one that you mean, "
                "or read both with --split all."
            )
        passed_over[copy] = "it is a copy of another file"
    used = [n for n, source in enumerate(sources) if source.name not in copies]
    if settings.task not in ("mlm", "predict"):
        for one, other in pairwise(sources[n] for n in used):
            _require_same_columns(one, other)
    return used


def _require_same_columns(one: SourceFacts, other: SourceFacts) -> None:
    both = one.reading.columns, other.reading.columns
    names = [{role: set(normalise_name(name).split(",")) for role, name in each.items()} for each in both]
    have_names = False not in (one.reading.header, other.reading.header)
    if names[0].keys() != names[1].keys() or (have_names and names[0] != names[1]):
        said = [", ".join(f"{role} from {name!r:.60}" for role, name in each.items()) for each in both]
        raise RankyardError(
            f"{one.name} has its {said[0]}, but {other.name} its {said[1]}, so they may be different data. "
            "Name the files that belong together with a glob. To use both, give each as a --data of its own."
        )
