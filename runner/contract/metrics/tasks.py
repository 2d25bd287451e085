"""The figures that the trainer gives for each of its tasks."""

from collections.abc import Collection

SEARCH_METRICS = ("ndcg_at_10", "mrr_at_10", "recall", "recall_at_10", "recall_at_100")
# Those that can choose the best step. The first is the task's main one.
TASK_METRICS = {
    "mlm": ("loss", "accuracy"),
    "classify": ("accuracy", "macro_f1", "loss"),
    "multilabel": ("micro_f1", "macro_f1", "loss"),
    "regress": ("spearman", "pearson", "mse", "loss"),
    "tag": ("f1", "precision", "recall", "accuracy", "loss"),
    # These two as far as their data allows.
    "embed": (*SEARCH_METRICS, "spearman", "pearson", "accuracy", "loss"),
    "rerank": (*SEARCH_METRICS, "spearman", "pearson", "mse", "loss"),
}
LOWER_IS_BETTER = ("loss", "mse")
_RARE_SHARE = 0.25  # Of the rows that a class would have, if all had as many.


def metrics_for(task: str, label_counts: Collection[int]) -> tuple[str, ...]:
    """The task's, with macro F1 first if a class is rare, as accuracy would not show that it is never chosen."""
    names = TASK_METRICS.get(task, ())
    has_rare = bool(label_counts) and min(label_counts) * len(label_counts) < _RARE_SHARE * sum(label_counts)
    return tuple(sorted(names, key=lambda name: name != "macro_f1")) if has_rare else names
