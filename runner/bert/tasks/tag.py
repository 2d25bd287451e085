"""Tagging: a label for each word, and from those the entities in a text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...errors import RankyardError
from ..data.encoding import EncodedRow, Place
from ..data.examples import IGNORE_INDEX, Examples, count_labelled
from ..data.facts import InputFacts
from ..data.labels import report_unknown, same_labels, with_known
from ..data.vocabulary import Vocabulary
from ..data.windows import MAX_CHARACTERS, TOO_LONG, encode_to_tag
from ..model.batch import Batch
from ..reading.report import Row
from .entities import OUTSIDE, UnknownScheme, as_bioes, as_iob2, find_entities, split_tag, standard_tags
from .figures import Tally
from .task import Answer, Figures, Outcome, Question, Task

_NO_SCHEME = "which does not fit any scheme that its other tags do, so where entities start is unknown."


class Tag(Task):
    """Every tag is put into a standard form first, and a row's entities then become the model's own scheme."""

    name = "tag"
    columns = ("entities",)
    ranking_column = None

    @cached_property
    def _tags(self) -> list[str]:
        """The model's labels in the standard form."""
        try:
            standard = standard_tags(self.labels, of_model=True)
        except UnknownScheme as error:
            raise RankyardError(f"The model has the tag {error.args[0]!r:.80}, {_NO_SCHEME} Choose another.") from None
        return [standard[label] for label in self.labels]

    def set_labels(self, labels: Sequence[str]) -> None:
        super().set_labels(labels)
        vars(self).pop("_tags", None)
        self._ids: dict[str, int] = {}

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        encoded = encode_to_tag(vocabulary, rows, max_length, tokenizer_words=self.settings.tokenizer_words)
        for row, result in zip(rows, encoded, strict=True):
            result.labels = row.labels
            if row.pair is not None:
                result.problem = "is a pair, but this model tags single texts. Give each by itself."
            elif len(row.text) > MAX_CHARACTERS:
                result.problem = TOO_LONG
        return encoded

    def notes(self) -> dict[str, Any]:
        return {"splits_words": not self.settings.tokenizer_words}

    def adapt_to(self, facts: InputFacts) -> None:
        found = _as_labels(_standard(facts).values())
        if found == [OUTSIDE]:
            raise RankyardError("No training row has an entity: every tag is O. Check --label-column.")
        known = self._tags if self.known_labels else []
        if not known or not set(found) <= set(_as_labels(known)):
            self.set_labels(with_known(found, _as_labels(known) if known else []))

    def kept_rows(self) -> dict[int, int]:
        if not (known := self.known_labels):
            return {}
        standard = standard_tags(known, of_model=True)
        return (
            super().kept_rows() if self.labels == known else same_labels(self._tags, [standard[each] for each in known])
        )

    def match_labels(self, facts: InputFacts) -> dict[str, str | None]:
        standard = _standard(facts)
        inside = [tag for tag, name in standard.items() if name != OUTSIDE]
        unknown = [tag for tag in inside if self._tag_id(standard[tag]) == IGNORE_INDEX]
        report_unknown(facts, unknown, self.labels, has_known=len(unknown) < len(inside))
        if bare := [tag for tag in inside if not split_tag(standard[tag])[0]]:
            facts.notices.append(f"Tags such as {bare[0]!r:.80} have no B- or I-, so a run of one is one entity.")
        return dict(standard)

    def _tag_id(self, tag: str) -> int:
        """The model's nearest tag of that type. It may have been trained with another scheme."""
        if tag not in self._ids:
            mark, kind = split_tag(tag)
            nearest = (tag, f"{'B' if mark == 'S' else 'I'}-{kind}", f"I-{kind}", kind, f"B-{kind}")
            self._ids[tag] = next((self._tags.index(each) for each in nearest if each in self._tags), IGNORE_INDEX)
        return self._ids[tag]

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        labels = np.full((sum(len(row.sequences) for row in rows), seq_len), IGNORE_INDEX)
        marks_ends = any(split_tag(tag)[0] == "E" for tag in self._tags)
        for row, first_sequence in _with_first_sequence(rows):
            places = _first_places(row)
            if not self.settings.tokenizer_words:  # `predict` tags each piece of U.S., so an entity's are all learned.
                firsts = set(places)
                places = [each for each in row.places if each in firsts or row.labels[each[2]] != OUTSIDE]
            tags = _tags_of_places(as_iob2(row.labels), places)
            for (sequence, position, _), tag in zip(places, as_bioes(tags) if marks_ends else tags, strict=True):
                labels[first_sequence + sequence, position] = self._tag_id(tag)
        return labels, count_labelled(labels)

    def output_positions(self, examples: Examples, vocabulary: Vocabulary) -> None:
        return None

    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        """Each of the file's words counts once, at its first token. One that has no token is predicted as O."""
        losses = self.losses(logits, batch).view_as(batch.input_ids).tolist()
        best = logits.argmax(1).view_as(batch.input_ids).tolist()
        outcomes = []
        for row, first_sequence in _with_first_sequence(batch.rows):
            first_places = _first_places(row)
            loss, predicted = 0.0, [OUTSIDE] * len(row.labels)
            for sequence, position, word in first_places:
                loss += losses[first_sequence + sequence][position]
                predicted[word] = self._tags[best[first_sequence + sequence][position]]
            outcomes.append(Outcome(loss, len(first_places), as_iob2(row.labels), as_iob2(predicted)))
        return outcomes

    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        tally, right, words = Tally(), 0, 0
        for each in outcomes:
            truth, predicted = find_entities(each.truth), find_entities(each.predicted)
            tally.add(((one.type, one) for one in truth), ((one.type, one) for one in predicted))
            right += sum(one == other for one, other in zip(each.truth, each.predicted, strict=True))
            words += len(each.truth)
        return tally.micro() | {"accuracy": right / words, "classes": tally.each(sorted(tally.seen))}

    def is_mistake(self, outcome: Outcome) -> bool:
        return find_entities(outcome.truth) != find_entities(outcome.predicted)

    def mistake(self, outcome: Outcome, text: str) -> tuple[Any, Any]:
        words = text.split(" ")

        def named(tags: Sequence[str]) -> list[str]:
            return [f"{kind}: {' '.join(words[start:end]) or '...'}" for kind, start, end in find_entities(tags)]

        return named(outcome.truth), named(outcome.predicted)

    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        probabilities, ids = (part.view_as(batch.input_ids).cpu().numpy() for part in logits.softmax(1).max(1))
        return list(zip(ids, probabilities, strict=True))

    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        tags = [self._tags[scores[sequence][0][position]] for sequence, position, _ in row.places]
        entities = []
        for kind, first, after in find_entities(tags):
            start, end = row.spans[first][0], row.spans[after - 1][1]
            score = fmean(float(scores[sequence][1][position]) for sequence, position, _ in row.places[first:after])
            entities.append(
                {"label": kind, "text": question.text[start:end], "start": start, "end": end, "score": score}
            )
        return {"entities": entities}


def _standard(facts: InputFacts) -> dict[str, str]:
    """Each file may have a scheme of its own."""
    found: dict[str, str] = {}
    for source in facts.sources:
        try:
            found |= standard_tags(source.labels)
        except UnknownScheme as error:
            raise RankyardError(
                f"{source.place(source.labels[error.args[0]][1])}: the tag is {error.args[0]!r:.80}, {_NO_SCHEME} "
                "Mend it, or write all tags like B-PER, I-PER and O."
            ) from None
    return found


def _as_labels(tags: Iterable[str]) -> list[str]:
    """A new model's, in IOB2. A type whose entities are all of one word here may have longer ones elsewhere."""
    labels = {each for mark, kind in map(split_tag, tags) for each in ((f"B-{kind}", f"I-{kind}") if mark else (kind,))}
    return sorted(labels, key=lambda tag: (tag != OUTSIDE, split_tag(tag)[::-1]))


def _tags_of_places(tags: Sequence[str], places: Sequence[Place]) -> list[str]:
    """A word's further pieces go on with its entity."""
    found, last_word = [], -1
    for _, _, word in places:
        found.append("I" + tags[word][1:] if word == last_word and tags[word].startswith("B-") else tags[word])
        last_word = word
    return found


def _first_places(row: EncodedRow) -> list[Place]:
    """One for each of the file's words. Its other pieces do not count, or each address would be a dozen O's."""
    found: dict[int, Place] = {}
    for place in row.places:
        found.setdefault(place.word, place)
    return list(found.values())


def _with_first_sequence(rows: Sequence[EncodedRow]) -> Iterator[tuple[EncodedRow, int]]:
    """Each row, with the number of its first sequence in the batch."""
    first = 0
    for row in rows:
        yield row, first
        first += len(row.sequences)
