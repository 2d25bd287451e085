"""Measures an embedder by what it finds, and a reranker by how it orders its candidates."""

import threading

from ..model.forward import ForwardPass
from ..session import Session
from ..tasks.embed import Embed
from ..tasks.embed_losses import SCALE
from ..tasks.task import Figures
from .collection import Collection
from .figures import search_figures
from .searcher import Ranking, Searcher

_DEPTH = 100


class SearchEvaluation:
    def __init__(self, session: Session, forward: ForwardPass, collection: Collection) -> None:
        self._session, self._predictor, self._collection = session, session.predictor(forward), collection
        self._retrieved: list[Ranking] | None = None

    def figures(self, stopping: threading.Event) -> Figures:
        searcher, queries = Searcher(self._collection, self._session.world, stopping), self._collection.queries
        if isinstance(task := self._predictor.task, Embed):
            rankings = searcher.search(self._predictor, _DEPTH)
            found = search_figures(queries, rankings, 1 if task.similarity == "dot" else SCALE)
        elif retrieved := self._retrieve(searcher):
            found = search_figures(
                queries, searcher.rerank(self._predictor, [each.documents.tolist() for each in retrieved])
            )
            found["retriever_ndcg_at_10"] = search_figures(queries, retrieved)["ndcg_at_10"]
        else:
            found = search_figures(queries, searcher.rerank(self._predictor, [list(each.grades) for each in queries]))
        return found | {"examples": len(queries)}

    def _retrieve(self, searcher: Searcher) -> list[Ranking] | None:
        """Once, as training does not change what the retriever finds."""
        settings = self._session.settings
        prefixes = {"query_prefix": settings.query_prefix, "document_prefix": settings.document_prefix}
        if not self._retrieved and (retriever := self._session.other_predictor("retriever", "embed", **prefixes)):
            self._retrieved = searcher.search(retriever, settings.candidates)
        return self._retrieved
