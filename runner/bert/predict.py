"""Writes predictions.jsonl or predictions.csv: an answer for each row, in the order of the input."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from ..contract.storage.files import replacing
from ..errors import RankyardError
from .data.account import cut_line
from .data.cache import prepare_input
from .data.shards import Shard
from .prediction_files import PredictionFormat
from .predictor import NotFinite, Predictor
from .reading.report import Row
from .session import Session
from .settings import Settings
from .tasks.task import Question
from .world import World

# Predictions are gathered after each round, so memory stays flat.
_BATCHES_PER_ROUND = 32
_CHARACTERS_PER_ROUND = 32_000_000


def predict(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model, task = session.open_trained(settings.model_task)
    data = prepare_input("data", task, session.vocabulary, settings)
    data.facts.notices += task.guesses()
    session.say_what_was_read([data.facts])
    forward = session.forward_pass(model, task)
    predictor = Predictor(forward, session.vocabulary, settings.max_length, max_sequences=session.micro_batch_size)
    file_format = PredictionFormat(task, settings, data.facts)
    if file_format.renamed:
        world.log(f"These kept columns are renamed, as an answer has their names: {file_format.renamed}")

    total, done = data.facts.rows, 0
    counts: Counter[str] = Counter()
    with ExitStack() as closing:
        if world.rank == 0:
            file = closing.enter_context(closing.enter_context(replacing(session.folder / file_format.name)).open("wb"))
            file.write(file_format.header())
        for lines in _rounds(data.shards, session.micro_batch_size * world.size * _BATCHES_PER_ROUND):
            rows = [shard.parse_text_line(line) for shard, line in lines[world.local_slice(len(lines))]]
            for content, own_counts in world.gather(_answered(predictor, rows, file_format, settings)):
                file.write(content)
                counts += own_counts
            done += len(lines)
            if len(lines) < total:
                world.log(f"step {done}/{total}")

    data.facts.sources[0].cut += counts["cut"]
    if counts["cut"]:
        world.log(cut_line(counts["cut"], settings.max_length))
    for reason in ("empty", "bad"):
        if counts[reason]:
            world.log(f"left {counts[reason]:,} {reason} row(s) in their places, with no answer")
    session.write_summary(
        session.summary(task=task.name, predictions=total, unanswered=counts["empty"] + counts["bad"])
    )
    world.log(f"wrote {total:,} predictions to {file_format.name}")
    return 0


def _rounds(shards: Sequence[Shard], size: int) -> Iterator[list[tuple[Shard, str]]]:
    lines, characters = [], 0
    for shard in shards:
        for line in shard.text_lines():
            lines.append((shard, line))
            characters += len(line)
            if len(lines) == size or characters > _CHARACTERS_PER_ROUND:
                yield lines
                lines, characters = [], 0
    if lines:
        yield lines


def _answered(
    predictor: Predictor, rows: list[Row], file_format: PredictionFormat, settings: Settings
) -> tuple[bytes, Counter[str]]:
    """These rows' part of the file, and how many were empty, bad or cut."""
    questions = [Question(row.text, row.pair, settings.top_k or 1) for row in rows]
    encoded = predictor.encode(questions)
    counts: Counter[str] = Counter()
    asked = []
    for n, row in enumerate(rows):
        if row.is_empty:
            counts["empty"] += 1
        elif not encoded[n].problem:
            counts["cut"] += encoded[n].is_cut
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
    lines = (file_format.line(row, answers.get(n), encoded[n].is_cut) for n, row in enumerate(rows))
    return b"".join(lines), counts
