"""Looks for queries among documents: to evaluate an embedder or a reranker, and to mine hard negatives."""
