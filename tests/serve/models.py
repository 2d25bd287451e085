"""The tiny models that these tests serve."""

from tests.support.tiny_model import make_tiny_model

LABELS = ["card", "transfer", "<b>other</b>"]
MAX_LENGTH = 32


def save_model(folder, family, task, **changes):
    """Its weights are large, so that different texts get clearly different scores."""
    positions = MAX_LENGTH + 1 if family == "roberta" else MAX_LENGTH  # RoBERTa counts from after the padding's id.
    changes |= {"initializer_range": 0.3, "max_position_embeddings": positions}
    return make_tiny_model(folder, family, labels=LABELS if task == "classify" else None, **changes)
