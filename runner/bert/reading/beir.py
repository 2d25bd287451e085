"""Reads a BEIR folder: a corpus, its queries, and judgements that name both by their ids."""

from collections.abc import Iterator
from dataclasses import replace

from ...errors import RankyardError
from .cells import cell_text
from .context import BadRow, ReadContext, listed, shown
from .files import DataFile, Source
from .formats import check_contents, open_table
from .report import Reading, Row


def read_beir(source: Source, context: ReadContext) -> Iterator[Row]:
    """A row for each judgement, in the order of the corpus, which is never held."""
    corpus, queries_file, qrels = source.files
    context, reading = replace(context, file=qrels), context.reading
    reading.format, reading.columns = "BEIR", {"text": "query-id", "pair": "corpus-id"}
    reading.layout = {"task": context.settings.task, "format": reading.format, "columns": {}}
    judgements = _judgements(context)
    wanted = {query for each in judgements.values() for query in each}
    queries = {key: text for key, text, _ in texts_by_id(queries_file, context) if key in wanted}
    for number, (key, document, body) in enumerate(texts_by_id(corpus, context)):
        if queries.get(key) == body:
            reading.own_documents[key] = number
        for query, (line, grade) in judgements.pop(key, {}).items():
            if query not in queries:
                context.count_skipped(line, f"its query is not in {queries_file.name}")
            elif grade < 1 and context.settings.task == "embed":
                context.count_skipped(line, "its document is not relevant")
            else:
                reading.rows += 1
                score = float(grade > 0) if context.settings.task == "rerank" else None
                yield Row(line, queries[query], document, score=score, grade=max(grade, 0), judged=(query, number))
    for line, _ in (each for left in judgements.values() for each in left.values()):
        context.count_skipped(line, f"its document is not in {corpus.name}")


def _judgements(context: ReadContext) -> dict[str, dict[str, tuple[int, int]]]:
    """Each one's line and grade, by document and query."""
    found: dict[str, dict[str, tuple[int, int]]] = {}
    for line, (query, document, grade) in _cells(context.file, context, ("query-id", "corpus-id", "score")):
        if (whole := grade.removesuffix(".0")).removeprefix("-").isdecimal():
            found.setdefault(document, {})[query] = line, int(whole)
        else:
            context.reject(line, BadRow("no grade", f"the score is {shown(grade)}. Write a whole number, such as 1."))
    return found


def texts_by_id(file: DataFile, context: ReadContext) -> Iterator[tuple[str, str, str]]:
    """Each id, with its title and text joined, and with its text alone."""
    for _, (key, text, title) in _cells(file, context, ("_id", "text"), "title"):
        yield key, f"{title} {text}".strip(), text


def _cells(
    file: DataFile, context: ReadContext, needed: tuple[str, ...], *more: str
) -> Iterator[tuple[int, list[str]]]:
    context = ReadContext(file, replace(context.settings, header=True, skip_bad_rows=False), Reading())
    check_contents(context)
    table = open_table(context)
    if not set(needed) <= set(table.names):
        raise RankyardError(f"{file.name} has the columns {listed(table.names)}, but BEIR's has {listed(needed)}.")
    columns = [table.names.index(name) if name in table.names else None for name in (*needed, *more)]
    for line, values in table.records:
        cells = ["" if n is None else cell_text(values[n]) for n in columns]
        if None in cells:
            raise context.error_at(line, f"each of {listed(needed)} must hold a text or a number. Mend this row.")
        yield line, list(map(str, cells))
