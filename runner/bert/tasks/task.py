"""What every task supplies: its targets, head, loss and metrics, and how logits become an answer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from ...contract.metrics.tasks import metrics_for
from ..data.encoding import EncodedRow, Tokens, encode_texts
from ..data.examples import Examples, Integers
from ..data.facts import InputFacts
from ..data.labels import same_labels
from ..data.vocabulary import Vocabulary
from ..model.batch import Batch
from ..model_files import Reader, label_names, read_config, task_of
from ..reading.report import Row
from ..settings import Settings
from . import HEADS

Answer = dict[str, Any]
Figures = dict[str, Any]


class Outcome(NamedTuple):
    """How one row fared in an evaluation. What `truth` and `predicted` are is up to the task."""

    loss: float  # Summed over its targets.
    targets: int
    truth: Any
    predicted: Any


class Question(NamedTuple):
    """One row to answer."""

    text: str
    pair: str | None = None
    top_k: int = 1
    threshold: float | None = None
    side: str | None = None  # To embed: "query" or "document".


class Task(ABC):
    """One task, for one model. Training, `evaluate`, `predict` and the server all go through it."""

    name: ClassVar[str]
    problem_type: ClassVar[str | None] = None  # transformers' name for a sequence classifier's loss.
    packs_text: ClassVar[bool] = False  # Its data is one stream of tokens, and not rows.
    searches: ClassVar[bool] = False  # Its rows hold queries and documents.
    # The keys of an answer in predict's file, and the one that --top-k adds.
    columns: ClassVar[tuple[str, ...]] = ("label", "score")
    ranking_column: ClassVar[str | None] = "labels"

    def __init__(self, read: Reader, settings: Settings) -> None:
        """`read` gives the model's files."""
        self.settings = settings
        self.head = HEADS[self.name]
        self.config = read_config(read)
        self.own_task = task_of(read)  # None if the model's files do not say.
        self.set_labels(label_names(self.config))
        self.label_counts: Counter[str] = Counter()  # In the training data.
        self.answering_length = settings.max_length  # Where a model that is trained now will cut a text.

    def set_labels(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self.label_ids = {name: n for n, name in enumerate(labels)}

    @property
    def known_labels(self) -> list[str]:
        """The labels that the model was trained with, if that was with this task's head."""
        return label_names(self.config) if self.own_task and HEADS[self.own_task] == self.head else []

    # Targets.

    def encode(self, vocabulary: Vocabulary, rows: Sequence[Row], max_length: int) -> list[EncodedRow]:
        texts = encode_texts(vocabulary, [(row.text, row.pair) for row in rows], max_length)
        encoded = []
        for row, (tokens, is_cut) in zip(rows, texts, strict=True):
            encoded.append(EncodedRow([tokens], row.labels, is_cut=is_cut))
            if row.score is not None:
                encoded[-1].score = row.score
        return encoded

    def identity(self, row: Row) -> str:
        """What makes two rows repeats of one another, which must not be both trained and evaluated on."""
        return row.text if self.searches else f"{row.text}\0{row.pair or ''}"

    def note_training_data(self, facts: InputFacts) -> None:
        """Before any training, new or resumed, once the labels have been matched."""
        self.label_counts = facts.label_counts

    def adapt_to(self, facts: InputFacts) -> None:  # noqa: B027 - a task without labels has nothing to do
        """Before new training: choose the labels for this data, or refuse it."""

    def match_labels(self, facts: InputFacts) -> dict[str, str | None]:
        """The model's name for each label of an input, or None for one that marks a row as having no label."""
        return {}

    def guesses(self) -> list[str]:
        """What the model's files left open, and how that was settled."""
        return []

    def sequences(self, rows: Sequence[EncodedRow]) -> list[Tokens]:
        """What the model reads for a batch of these rows."""
        return [sequence for row in rows for sequence in row.sequences]

    def targets(self, rows: Sequence[EncodedRow], seq_len: int) -> tuple[NDArray[Any], int]:
        """The batch's labels, and how many targets they hold. A task that packs its text makes them as it masks."""
        raise NotImplementedError

    # The head.

    def output_positions(self, examples: Examples, vocabulary: Vocabulary) -> Integers | None:
        """The positions that the head reads in each sequence, or None for all."""
        return examples.output_positions

    def kept_rows(self) -> dict[int, int]:
        """For each label whose weights the model has already, its number now and before."""
        return same_labels(self.labels, self.known_labels)

    def configure(self, config: Any) -> None:
        """Before training: note the task in the model's configuration, beside its labels."""
        if self.problem_type:
            config.problem_type = self.problem_type

    def notes(self) -> dict[str, Any]:
        """What a trained model remembers, besides its task and its labels."""
        return {}

    def extra_files(self) -> dict[str, bytes]:
        """Files that another library needs in a trained model's folder."""
        return {}

    # The loss and the metrics.

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Each output's loss. Their sum is the batch's."""
        return functional.cross_entropy(logits, batch.labels, reduction="none")

    def training_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.losses(logits, batch).sum()

    @property
    def has_usual_loss(self) -> bool:
        """Whether it is the one that transformers' own class computes, from a batch's tensors alone."""
        return True

    @abstractmethod
    def outcomes(self, logits: Tensor, batch: Batch) -> list[Outcome]:
        """One for each of the batch's rows."""

    @abstractmethod
    def metrics(self, outcomes: Sequence[Outcome]) -> Figures:
        """The figures of a whole evaluation. Unless they have a `loss`, that is the mean of the outcomes'."""

    def as_good_guess(self, outcomes: Sequence[Outcome], figures: Figures) -> str | None:
        """One answer for every row that does as well as the model did, and its figure. None if there is none."""
        return None

    def metric_names(self, facts: InputFacts) -> Sequence[str]:
        """The figures that can choose the best step with this data to evaluate on. The first is the main one."""
        return metrics_for(self.name, (self.label_counts or facts.label_counts).values())

    def mistake(self, outcome: Outcome, text: str) -> tuple[Any, Any]:
        """What was right and what was predicted, in the user's terms. `text` may have been shortened."""
        return outcome.truth, outcome.predicted

    def is_mistake(self, outcome: Outcome) -> bool:
        return bool(outcome.truth != outcome.predicted)

    # Answers.

    @abstractmethod
    def scores(self, logits: Tensor, batch: Batch, top_k: int) -> list[Any]:
        """What `answer` needs from each of the batch's sequences, as plain Python values."""

    @abstractmethod
    def answer(self, question: Question, row: EncodedRow, scores: Sequence[Any], vocabulary: Vocabulary) -> Answer:
        """The answer for a row, from the scores of its sequences."""

    def best(self, answer: Answer) -> Answer:
        """The `columns` of predict's file."""
        top: Answer = answer["labels"][0] if "labels" in answer else {}
        return top | {key: answer[key] for key in self.columns if key in answer}

    def ranked(self, scores: ArrayLike, top_k: int) -> list[dict[str, Any]]:
        """The best labels with their scores, given a score for every label."""
        values = np.asarray(scores)
        return [
            {"label": self.labels[n], "score": float(values[n])} for n in np.argsort(-values, kind="stable")[:top_k]
        ]
