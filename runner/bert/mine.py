"""Writes negatives.jsonl: each query and answer, with the documents that the model most wrongly takes for answers."""

import json
import threading
from itertools import islice

from ..contract.storage.files import replacing
from .data.cache import prepare_input
from .data.datasets import make_dataset
from .data.holdout import Subset
from .search.collection import Collection, Query
from .search.searcher import Ranking, Searcher
from .session import Session
from .settings import Settings
from .tasks.embed import require_matches
from .world import World

NEGATIVES = "negatives.jsonl"
_SPARE = 10  # Further documents are looked for, in the place of answers and of copies.


def mine(settings: Settings, world: World) -> int:
    session = Session(settings, world)
    model, task = session.open_trained("embed")
    teacher = session.other_predictor("teacher", "rerank")
    data = prepare_input("data", task, session.vocabulary, settings)
    require_matches(data.facts)
    collection = Collection.of(Subset.of_all(make_dataset(data, task, session.vocabulary, settings)))
    session.say_what_was_read([data.facts])
    queries, searcher = collection.queries, Searcher(collection, world, threading.Event())

    depth = settings.negatives + max(len(query.answers) for query in queries) + _SPARE
    rankings = searcher.search(
        session.predictor(session.forward_pass(model, task), settings.largest_micro_batch(1)), depth
    )
    own = list(zip(queries, rankings, strict=True))[world.local_slice(len(queries))]
    found = [_negatives(collection, query, ranking, settings.negatives) for query, ranking in own]
    negatives = [each for part in world.all_gather(found) for each in part]
    candidates = [query.answers + wrong for query, wrong in zip(queries, negatives, strict=True)]
    scored = searcher.rerank(teacher, candidates) if teacher else None

    rows = sum(len(query.answers) for query in queries)
    if world.rank == 0:
        with replacing(session.folder / NEGATIVES) as draft, draft.open("w", encoding="utf-8") as file:
            for n, query in enumerate(queries):
                for row in _rows(collection, query, negatives[n], scored[n] if scored else None):
                    file.write(json.dumps(row, ensure_ascii=False) + "\n")
    session.write_summary(session.summary(task=task.name, queries=len(queries), documents=collection.size, rows=rows))
    if short := sum(len(each) < settings.negatives for each in negatives):
        world.log(f"{short:,} of the queries have fewer than {settings.negatives} negatives, as no more were found")
    world.log(f"wrote {rows:,} rows to {NEGATIVES}, for {len(queries):,} queries among {collection.size:,} documents")
    return 0


def _negatives(collection: Collection, query: Query, ranking: Ranking, count: int) -> list[int]:
    """A corpus may hold one text under several ids, so answers are known by their texts."""
    seen = {collection.document(number) for number in query.answers}

    def is_new(number: int) -> bool:
        before = len(seen)
        seen.add(collection.document(number))
        return len(seen) > before

    return list(islice(filter(is_new, ranking.documents.tolist()), count))


def _rows(
    collection: Collection, query: Query, negatives: list[int], scored: Ranking | None
) -> list[dict[str, object]]:
    texts, rows = [collection.document(number) for number in negatives], []
    scores = dict(zip(scored.documents.tolist(), scored.scores.tolist(), strict=True)) if scored else {}
    for answer in query.answers:
        row: dict[str, object] = {"query": query.text, "positive": collection.document(answer), "negatives": texts}
        rows.append(row | {"scores": [round(scores[each], 5) for each in (answer, *negatives)]} if scored else row)
    return rows
