"""Answers each row, in the order of the input, and goes on from the shards that an earlier attempt finished."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any

from ..errors import RankyardError
from .data.account import cut_line, unknown_line
from .data.cache import PreparedInput, prepare_input
from .predictions.formats import PredictionFormat
from .predictions.shards import Shards
from .predictor import NotFinite, Predictor
from .reading.report import Row
from .session import Session
from .settings import Settings
from .tasks.task import Question
from .world import World

# A rank answers this much in a round, so memory stays flat.
_BATCHES_PER_ROUND = 32
_CHARACTERS_PER_ROUND = 8_000_000
_Piece = tuple[int, Any, Counter[str]]  # A shard's number, some of its content, and the counts of those rows.


def predict(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model, task = session.open_trained(settings.model_task)
    data = prepare_input("data", task, session.vocabulary, settings)
    data.facts.notices += task.guesses()
    session.say_what_was_read([data.facts])
    file_format, total = PredictionFormat(task, settings, data.facts), data.facts.rows
    if file_format.renamed:
        world.log(f"These kept columns are renamed, as an answer has their names: {file_format.renamed}")
    shards = Shards(session.folder, file_format, total, _fingerprint(data, model))
    predictor = session.predictor(session.forward_pass(model, task))

    finished = world.broadcast(shards.finished() if world.rank == 0 else None)
    counts: Counter[str] = sum(finished.values(), Counter())
    if finished:
        world.log(f"resuming after {counts['rows']:,} of {total:,} rows")
    own = [number for number in shards.numbers if number not in finished][world.rank :: world.size]
    rounds = _rounds(data, set(own), shards.size, session.micro_batch_size * _BATCHES_PER_ROUND)
    while counts["rows"] < total:
        pieces = _answered(predictor, next(rounds, []), file_format, settings)
        # Each rank writes its own Parquet. Text goes to rank 0, which makes one file of it.
        for piece in pieces if file_format.is_parquet else (piece for part in world.gather(pieces) for piece in part):
            shards.add(*piece)
        in_round = sum(world.all_gather(sum((each for _, _, each in pieces), Counter[str]())), Counter[str]())
        counts += in_round
        if in_round["rows"] < total:
            world.log(f"step {counts['rows']}/{total}")
    if world.rank == 0 and not file_format.is_parquet:
        shards.join()

    data.facts.sources[0].cut += counts["cut"]
    if counts["cut"]:
        world.log(cut_line(counts["cut"], settings.max_length))
    for reason in ("empty", "bad"):
        if counts[reason]:
            world.log(f"left {counts[reason]:,} {reason} row(s) in their places, with no answer")
    if counts["unknown"]:
        world.log(unknown_line(counts["unknown"]))
    session.write_summary(
        session.summary(task=task.name, predictions=total, unanswered=counts["empty"] + counts["bad"])
    )
    world.all_gather(None)  # The shards are needed until rank 0 has joined them.
    shards.clear_away()
    world.log(f"wrote {total:,} predictions to {file_format.name}")
    return 0


def _fingerprint(data: PreparedInput, model: Any) -> str:
    samples = (weight.detach().flatten()[-16:].cpu().numpy().tobytes() for weight in model.parameters())
    return hashlib.sha256(data.fingerprint().encode() + b"".join(samples)).hexdigest()


def _rounds(data: PreparedInput, own: Collection[int], shard_size: int, size: int) -> Iterator[list[tuple[int, Row]]]:
    """The rows of this rank's shards, each with its shard's number."""
    lines = ((each, line) for each in data.shards for line in each.text_lines())
    rows, characters = [], 0
    for n, (source, line) in enumerate(lines):
        if n // shard_size in own:
            rows.append((n // shard_size, source.parse_text_line(line)))
            characters += len(line)
            if len(rows) == size or characters > _CHARACTERS_PER_ROUND:
                yield rows
                rows, characters = [], 0
    yield rows


def _answered(
    predictor: Predictor, numbered: Sequence[tuple[int, Row]], file_format: PredictionFormat, settings: Settings
) -> list[_Piece]:
    rows = [row for _, row in numbered]
    questions = [Question(row.text, row.pair, settings.top_k or 1) for row in rows]
    encoded = predictor.encode(questions)
    asked, by_shard = [], {number: Counter[str]() for number, _ in numbered}
    for n, (number, row) in enumerate(numbered):
        counts = by_shard[number]
        counts["rows"] += 1
        if row.is_empty:
            counts["empty"] += 1
        elif not encoded[n].problem:
            counts["cut"] += encoded[n].is_cut
            counts["unknown"] += predictor.vocabulary.is_mostly_unknown(encoded[n].sequences[0].ids)
            asked.append(n)
        elif settings.skip_bad_rows:
            counts["bad"] += 1
        else:
            raise RankyardError(
                f"{row.file}, line {row.line}: this row {encoded[n].problem} --skip-bad-rows leaves it unanswered."
            )
    try:
        found = predictor.answer([questions[n] for n in asked], [encoded[n] for n in asked])
    except NotFinite as error:
        row = rows[asked[error.row]]
        raise RankyardError(f"{row.file}, line {row.line}: the score is not finite. Try --precision fp32.") from None
    answers = dict(zip(asked, found, strict=True))
    return [
        (number, file_format.content((rows[n], answers.get(n), encoded[n].is_cut) for n in own), by_shard[number])
        for number, own in groupby(range(len(rows)), lambda n: numbered[n][0])
    ]
