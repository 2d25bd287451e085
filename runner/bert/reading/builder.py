"""Makes each task's row from a table's record."""

import unicodedata
from collections.abc import Callable
from typing import Any

from ..words import tagged_words
from .cells import SHEET_ERRORS, UnsavedFormula, cell_list, cell_spans, cell_text, json_value
from .columns import ColumnPicker
from .context import BadRow, is_text, shown
from .labels import LabelParser, is_switched_on, switch_value
from .numbers import ScoreParser, parse_scores
from .report import Row
from .table import Record

SHEET_FORMATS = ("csv", "tsv", "xlsx")
_VERDICTS = {"accept", "reject", "ignore"}


class RowBuilder:
    """`build` raises BadRow for a faulty record, and gives None for one that holds nothing to learn from."""

    def __init__(self, picker: ColumnPicker, kept: dict[str, int], sample: list[Record]) -> None:
        self.context, self.table, self.roles, self.kept = picker.context, picker.table, picker.roles, kept
        context, table, task = self.context, self.table, self.context.settings.task
        self.titles = {role: shown(table.title(n)) for role, n in self.roles.items()}
        self.indicators = {n: unicodedata.normalize("NFC", table.title(n)) for n in picker.indicators}
        if self.indicators:
            context.reading.label_names = list(self.indicators.values())
        if (n := self.roles.get("label")) is not None:
            cells = [values[n] for _, values in sample]
            self.labels = LabelParser(context, table.title(n), table.class_names.get(n, []), cells)
        if (n := self.roles.get("score")) is not None:
            self.scores = ScoreParser(context, table.title(n), picker.columns[n].values)
        self.has_spans = task == "tag" and picker.columns[self.roles["label"]].has_spans
        # Prodigy keeps the rows that the annotator rejected, with the label that was wrong.
        verdicts = [each for each in picker.named("answer") if each.values and set(each.values) <= _VERDICTS]
        self._verdict = verdicts[0].position if verdicts and task not in ("predict", "mlm") else None
        self.joins_words = context.reading.format == "conll" or (
            task == "predict" and context.settings.model_task == "tag"
        )
        builders: dict[str, Callable[[int, list[Any]], Row | list[Row] | None]] = {
            "mlm": self._unlabelled,
            "classify": self._classified,
            "multilabel": self._multilabelled,
            "regress": self._scored,
            "tag": self._tagged,
            "embed": self._to_embed,
            "rerank": self._to_rerank,
            "predict": self._to_predict,
        }
        self.build = self._build_for_task = builders[task]
        if context.reading.format in SHEET_FORMATS:
            self.build = self._from_sheet

    def is_accepted(self, values: list[Any]) -> bool:
        return self._verdict is None or values[self._verdict] == "accept"

    def join_spill(self, values: list[Any]) -> list[Any]:
        """Values under no heading are the rest of the text, if that is the last column with one."""
        last, separator = len(self.table.names) - 1, self.context.reading.separator
        if last not in (self.roles["text"], self.roles.get("pair")):
            raise BadRow(
                "a value under no heading", "this row has a value under no heading. Remove it, or name its column."
            )
        self.context.notice(
            f"Values under no heading are joined to the text in column {shown(self.table.title(last))}, "
            "as if it had spilled into them."
        )
        return [*values[:last], (separator or " ").join(values[last:])]

    def _from_sheet(self, line: int, values: list[Any]) -> Row | list[Row] | None:
        """What a formula left in place of its result is no label. Public data sets have a few among their texts."""
        for role, n in self.roles.items():
            if isinstance(values[n], UnsavedFormula):
                raise BadRow(
                    "a formula with no result",
                    f"column {shown(self.table.title(n))} holds a formula, but the workbook does not hold its result. "
                    "Open it in a spreadsheet program, and save it again.",
                )
            if values[n] in SHEET_ERRORS:
                problem = f"column {shown(self.table.title(n))} holds the spreadsheet error {values[n]}"
                if self.context.settings.task in ("predict", "mlm"):  # Those can do without a row's text.
                    self.context.notice(f"Where {problem}, it is read as empty.")
                    values[n] = ""
                elif role.startswith(("text", "pair", "negative")):
                    self.context.notice(f"Where {problem}, that is taken for the text.")
                else:
                    raise BadRow("a spreadsheet error", f"{problem}. Mend that cell, or remove the row.")
        return self._build_for_task(line, values)

    def _text(self, values: list[Any], role: str) -> str:
        cell = values[self.roles[role]]
        if (text := cell_text(cell)) is not None:
            return text
        if isinstance(cell, str) and self.context.reading.format != "jsonl":
            raise self.context.undecodable()
        if isinstance(cell, list) and self.joins_words:
            return " ".join(self._words(cell))
        if isinstance(cell, list) and len(cell) < 2 and (text := cell_text(cell[0] if cell else None)) is not None:
            return text
        raise BadRow("not text", f"{self.titles[role]} holds {shown(cell)}, which is not text. Mend this row.")

    def _filled(self, values: list[Any], role: str) -> str:
        if text := self._text(values, role):
            return text
        raise BadRow(f"no {role}", f"column {self.titles[role]} has no {role}. Fill it in, or remove the row.")

    def _pair(self, values: list[Any]) -> str | None:
        return self._filled(values, "pair") if "pair" in self.roles else None

    def _words(self, items: list[Any]) -> tuple[str, ...]:
        words = []
        for item in items:
            word = item if isinstance(item, str) else cell_text(item)
            if word is None or item is None or not is_text(word):
                raise BadRow("not text", f"{self.titles['text']} holds {shown(item)}, which is no word. Mend this row.")
            words.append(word)
        return tuple(words)

    def _items(self, values: list[Any], role: str) -> list[Any]:
        """A list, or a text with spaces between its items."""
        cell = values[self.roles[role]]
        if (items := cell_list(cell)) is not None:
            return items
        text = self._text(values, role)
        if text.startswith(("['", '["')) and text.endswith("]"):
            raise BadRow("a broken list", f"the list in column {self.titles[role]} is not whole. Write it again.")
        return text.split()

    def _unlabelled(self, line: int, values: list[Any]) -> Row | None:
        text = self._text(values, "text")
        pair = self._text(values, "pair") if "pair" in self.roles else None
        if text or pair:
            return Row(line, text, pair)
        if self.context.file.format == "jsonl" and values[self.roles["text"]] is None:
            raise BadRow("no text", f"this row has no {self.titles['text']}. Add it, or remove the row.")
        return None

    def _classified(self, line: int, values: list[Any]) -> Row:
        text = self._filled(values, "text")
        return Row(line, text, self._pair(values), self.labels.one(values[self.roles["label"]]))

    def _multilabelled(self, line: int, values: list[Any]) -> Row:
        text = self._filled(values, "text")
        if self.indicators:
            labels = tuple(name for n, name in self.indicators.items() if is_switched_on(values[n], shown(name)))
        else:
            labels = self.labels.several(values[self.roles["label"]])
        return Row(line, text, self._pair(values), labels)

    def _scored(self, line: int, values: list[Any]) -> Row:
        text = self._filled(values, "text")
        return Row(line, text, self._pair(values), score=self.scores.parse(self._filled(values, "score")))

    def _tagged(self, line: int, values: list[Any]) -> Row | None:
        if self.has_spans:
            return self._from_spans(line, values)
        words = self._words(self._items(values, "text"))
        tags = self.labels.tags(self._items(values, "label"))
        if len(words) != len(tags):
            problem = f"there are {len(words)} words but {len(tags)} tags. Give each word one tag."
            raise BadRow("unequal numbers of words and tags", problem)
        if not words:
            return None
        self.labels.require_names(line, tags)
        return Row(line, " ".join(words), labels=tags, words=words)

    def _from_spans(self, line: int, values: list[Any]) -> Row:
        self._filled(values, "text")
        text, cell = str(values[self.roles["text"]]), values[self.roles["label"]]  # Spans count its spaces too.
        spans = [] if cell in (None, "", "[]") else cell_spans(cell)
        try:
            words, tags = tagged_words(
                text, [self.labels.span(item, text) for item in ([cell] if spans is None else spans)]
            )
        except ValueError as error:
            raise BadRow("a bad span", f"{error}. Mend this row.") from None
        return Row(line, " ".join(words), labels=tuple(tags), words=tuple(words))

    def _texts(self, values: list[Any], role: str) -> list[str]:
        """One text, or a list of them."""
        cell = values[self.roles[role]]
        items = cell_list(cell) if not isinstance(cell, str) or cell.startswith(("['", '["', "[]")) else None
        texts = [self._text(values, role)] if items is None else [word.strip() for word in self._words(items)]
        return list(filter(None, texts))

    def _to_embed(self, line: int, values: list[Any]) -> Row | list[Row]:
        """A row for each right answer."""
        if "score" in self.roles:
            return self._scored(line, values)
        if "label" in self.roles:
            return self._classified(line, values)
        query, positives = self._filled(values, "text"), self._texts(values, "pair") or [self._filled(values, "pair")]
        negatives = [text for role in self.roles if role.startswith("negative") for text in self._texts(values, role)]
        cells = [values[n] for role, n in self.roles.items() if role.startswith("teacher")]
        scores = parse_scores(cells, len(positives) + len(negatives)) if cells else []
        theirs = scores[len(positives) :]
        return [
            Row(line, query, positive, negatives=tuple(negatives), teacher=(*scores[n : n + 1], *theirs), grade=1)
            for n, positive in enumerate(positives)
        ]

    def _to_rerank(self, line: int, values: list[Any]) -> Row | list[Row]:
        """A row for each document."""
        if "score" in self.roles:
            cell = self._filled(values, "score")
            score = self.scores.parse(cell) if (is_on := switch_value(cell)) is None else float(is_on)
            grade = int(score) if score >= 0 and score.is_integer() else None
            return Row(line, self._filled(values, "text"), self._pair(values), score=score, grade=grade)
        rows = self._to_embed(line, values)
        assert isinstance(rows, list)
        first = rows[0]
        documents = [(row.pair, 1, row.teacher[:1]) for row in rows]
        documents += [(text, 0, first.teacher[n : n + 1]) for n, text in enumerate(first.negatives, 1)]
        return [Row(line, first.text, text, score=(*own, grade)[0], grade=grade) for text, grade, own in documents]

    def _to_predict(self, line: int, values: list[Any]) -> Row:
        text = self._text(values, "text")
        if self.joins_words and text.startswith(("['", '["')) and (items := cell_list(text)):
            text = " ".join(self._words(items))
        pair = self._text(values, "pair") if "pair" in self.roles else None
        if pair is not None and self.context.settings.model_task == "embed":
            text, pair = f"{text} {pair}".strip(), None
        kept = {name: json_value(values[n]) for name, n in self.kept.items()}
        for name, value in kept.items():
            kind = "long" if type(value) is int and abs(value) >= 2**63 else type(value).__name__
            if kind not in (kinds := self.context.reading.kept_types.setdefault(name, [])):
                kinds.append(kind)
        return Row(line, text, pair, kept=kept or None)
