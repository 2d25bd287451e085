"""The README.md of a trained model, in the form that the Hugging Face hub shows."""

import json
from collections.abc import Mapping
from typing import Any

from ..settings import OPTIONS, Settings, flag

CARD = "README.md"
_PIPELINES = {
    "mlm": "fill-mask",
    "tag": "token-classification",
    "embed": "sentence-similarity",
    "rerank": "text-ranking",
}


def model_card(settings: Settings, summary: Mapping[str, Any]) -> str:
    """All that comes from the user stands in blocks of JSON, where it cannot be taken for Markdown or HTML."""
    library = "sentence-transformers" if settings.task in ("embed", "rerank") else "transformers"
    header = {"library_name": library, "pipeline_tag": _PIPELINES.get(settings.task, "text-classification")}
    if "/" in (settings.model_name or "") and not settings.from_scratch:
        header["base_model"] = str(settings.model_name)
    chosen = {flag(name): getattr(settings, name) for name, each in OPTIONS.items() if each.is_for("train")}
    figures = {key: summary[key] for key in ("steps", "first_loss", "last_loss", "best") if key in summary}
    for key in ("eval_before", "eval"):
        if key in summary:
            figures[key] = {name: value for name, value in summary[key].items() if not isinstance(value, dict)}
    sections = {
        "Data": {flag(role): _data(summary[role]) for role in ("data", "eval_data") if role in summary},
        "Settings": {"--task": settings.task, "--model": settings.model_name}
        | {name: value for name, value in chosen.items() if value is not None},
        "Figures": figures,
    }
    parts = ["\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"])]
    parts.append(f"# A model for the task {settings.task}\n\nIt was trained with rankyard, and opens with {library}.")
    parts += [f"## {title}\n\n```json\n{json.dumps(values, indent=2)}\n```" for title, values in sections.items()]
    return "\n\n".join(parts) + "\n"


def _data(account: Mapping[str, Any]) -> dict[str, Any]:
    counts = {key: account[key] for key in ("rows", "held_out", "also_in_data", "cut", "skipped", "labels")}
    return {"files": [each["name"] for each in account["files"]]} | {
        key: value for key, value in counts.items() if value
    }
