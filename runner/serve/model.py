"""Puts requests to the predictor that `rankyard predict` uses, and refuses those that the model cannot take."""

from collections.abc import Callable, Sequence
from functools import partial

from ..bert.data.encoding import EncodedRow
from ..bert.predictor import Predictor
from ..bert.tasks.embed import Embed
from ..bert.tasks.task import Question
from ..errors import RankyardError
from .formats import MAX_TAGGED_TOKENS, BadInput, BadRequest, Prediction, PredictRequest, Text

# A tokenizer holds hundreds of bytes for each token, used or not, so it is given about this much text at a time.
_CHARACTERS_AT_ONCE = 32_768


class ServedModel:
    """Only one thread may use it. Making one runs the model once, so a broken model is found at the start."""

    def __init__(self, name: str, predictor: Predictor) -> None:
        self.name, self.task = name, predictor.task.name
        self._predictor = predictor
        answer = self.probe()
        self.dimensions, self.scores_pairs = len(answer.get("embedding", ())), "logit" in answer
        self.max_length, self.precision = predictor.max_length, predictor.precision
        self.labels, self.max_tokens = predictor.task.labels, predictor.max_tokens
        self.pooling = predictor.task.pooling.modes[0] if isinstance(predictor.task, Embed) else None

    def predict(
        self,
        requests: Sequence[PredictRequest],
        is_wanted: Callable[[int], bool] = lambda request: True,
        before_pass: Callable[[], None] = lambda: None,
    ) -> list[list[Prediction] | BadRequest]:
        """For each request, its predictions in the order of its inputs, or the error that says why it has none.

        `before_pass` is called before each forward pass. At any step `is_wanted` may give up a request, by its index.
        """
        results: list[list[Prediction] | BadRequest] = [[] for _ in requests]
        questions: list[Question] = []
        rows: list[EncodedRow] = []
        owners: list[int] = []
        for n, request in enumerate(requests):
            own = [
                Question(each.text, each.text_pair, request.top_k, request.threshold, request.side)
                for each in request.inputs
            ]
            try:
                self._check(request)
                rows += self._encode(own, request.truncate, partial(is_wanted, n))
            except BadRequest as error:
                results[n] = error
            else:
                questions += own
                owners += [n] * len(own)
        answers = self._predictor.answer(questions, rows, lambda row: is_wanted(owners[row]), before_pass)
        for owner, row, answer in zip(owners, rows, answers, strict=True):
            predictions = results[owner]
            assert isinstance(predictions, list)
            predictions.append({"truncated": row.is_cut, **answer})
        return results

    def probe(self) -> Prediction:
        """Answer a short text. Raises unless the model works."""
        text = self._predictor.vocabulary.tokenizer.mask_token if self.task == "mlm" else "a"
        pair = "a" if self.task in ("regress", "rerank") else None
        [result] = self.predict([PredictRequest(inputs=[Text(text=text, text_pair=pair)])])
        if isinstance(result, BadRequest):
            raise result
        return result[0]

    def _check(self, request: PredictRequest) -> None:
        if request.threshold is not None and self.task != "multilabel":
            raise BadRequest(f"threshold is for a multilabel model, but this one's task is {self.task}. Leave it out.")
        if request.side and self.task != "embed":
            raise BadRequest(f"`as` is for an embedder, but this model's task is {self.task}. Leave it out.")

    def _count_long_texts(self, questions: list[Question]) -> int:
        """The tokens of those texts to tag that are too long to encode blindly. It counts no further than the limit."""
        tokens = 0
        for text in (each.text for each in questions if self.task == "tag" and _is_long(each)):
            for start in range(0, len(text), _CHARACTERS_AT_ONCE):
                [encoding] = self._predictor.vocabulary.tokenize([text[start : start + _CHARACTERS_AT_ONCE]])
                tokens += len(encoding)
                _require_few_to_tag(tokens)
        return tokens

    def _encode(self, questions: list[Question], may_cut: bool, is_wanted: Callable[[], bool]) -> list[EncodedRow]:
        rows: list[EncodedRow] = []
        characters, tokens_to_tag = 0, self._count_long_texts(questions)
        try:
            for n, question in enumerate(questions, 1):
                characters += len(question.text) + len(question.pair or "")
                if characters >= _CHARACTERS_AT_ONCE or n == len(questions):
                    if not is_wanted():
                        raise BadRequest("The request was given up.")
                    some = questions[len(rows) : n]
                    for asked, row in zip(some, self._predictor.encode(some), strict=True):
                        rows.append(row)
                        tokens_to_tag += 0 if _is_long(asked) else row.token_count
                    _require_few_to_tag(tokens_to_tag)
                    characters = 0
        except RankyardError as error:
            raise BadRequest(str(error)) from None
        for index, row in enumerate(rows):
            if row.problem:
                raise BadInput(index, row.problem)
            if row.is_cut and not may_cut:
                raise BadInput(
                    index,
                    f"is longer than the model's {self._predictor.max_length} tokens. "
                    'Divide it. To have its end cut, send "truncate": true, or start the server with --truncate.',
                )
        return rows


def _is_long(question: Question) -> bool:
    return len(question.text) > _CHARACTERS_AT_ONCE


def _require_few_to_tag(tokens: int) -> None:
    if tokens > MAX_TAGGED_TOKENS:
        raise BadRequest(
            f"The inputs hold over {MAX_TAGGED_TOKENS:,} tokens to tag. Divide them among several requests."
        )
