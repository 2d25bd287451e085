"""The single figures of an evaluation: what each is called, and how it is written."""

from typing import Any

from ..contract.metrics.curves import number

# In the order in which they are shown, each with its name and its format.
FIGURES = {
    "loss": ("loss", "{:.4g}"),
    "ndcg_at_10": ("nDCG at 10", "{:.3f}"),
    "retriever_ndcg_at_10": ("the retriever's nDCG at 10", "{:.3f}"),
    "mrr_at_10": ("MRR at 10", "{:.3f}"),
    "f1": ("F1", "{:.3f}"),
    "micro_f1": ("micro F1", "{:.3f}"),
    "accuracy": ("accuracy", "{:.1%}"),
    "macro_f1": ("macro F1", "{:.3f}"),
    "precision": ("precision", "{:.3f}"),
    "recall": ("recall", "{:.3f}"),
    "recall_at_10": ("recall at 10", "{:.3f}"),
    "recall_at_100": ("recall at 100", "{:.3f}"),
    "spearman": ("Spearman", "{:.3f}"),
    "pearson": ("Pearson", "{:.3f}"),
    "mse": ("MSE", "{:.4g}"),
    "threshold": ("threshold", "{:g}"),
    "examples": ("examples", "{:,.0f}"),
}


def summary_figures(summary: dict[str, Any]) -> dict[str, float | None]:
    """None is a figure that is undefined, such as the correlation of scores that are all the same."""
    figures = summary.get("eval")
    if not isinstance(figures, dict):
        return {}
    return {name: number(value) for name, value in figures.items() if value is None or number(value) is not None}


def figure_name(name: str) -> str:
    return FIGURES[name][0] if name in FIGURES else name


def figure_text(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    return FIGURES[name][1].format(value) if name in FIGURES else f"{value:.4g}"
