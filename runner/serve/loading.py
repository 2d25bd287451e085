"""Opens a model with the head that it was trained with."""

from typing import Any

import torch
import transformers

from ..bert.model_files import NOTES_KEY, is_classifier
from ..errors import RankyardError
from .predictor import Predictor
from .sources import fetched

_HEADS: dict[str, Any] = {
    "mlm": transformers.AutoModelForMaskedLM,
    "classify": transformers.AutoModelForSequenceClassification,
}


def load(location: str, name: str | None = None) -> Predictor:
    """Load the model in a folder, an s3:// prefix or the hub. Results and messages call it `name`, if that is given."""
    name = name or location
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with fetched(location) as path:
        try:
            task, model = _with_trained_head(path, name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(path)
        except RankyardError:
            raise
        except Exception as error:  # Each library beneath has its own error for a missing or damaged file.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise RankyardError(
                f"Cannot load the model {name}: {cause}. Name a run, a folder, an s3:// prefix or a model on the hub."
            ) from None
        # Given no vocabulary, transformers makes a tokenizer that reads every word as unknown.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise RankyardError(f"The model {name} has no fast tokenizer. Save one beside it with save_pretrained.")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        predictor = Predictor(name, task, model.to(device), tokenizer)
    predictor.probe()
    return predictor


def _with_trained_head(path: str, name: str) -> tuple[str, Any]:
    """The task whose head the weights supply, and the model with that head."""
    config = transformers.AutoConfig.from_pretrained(path).to_dict()
    architectures = config.get("architectures") or []
    own_classes = [architecture for architecture in architectures if not hasattr(transformers, architecture)]
    if own_classes and config.get(NOTES_KEY, {}).get("model_def"):
        raise RankyardError(
            f"The model {name} is a {own_classes[0]} from a model zoo, whose code the server does not have. "
            "Serve it with your own image and command."
        )
    # Older checkpoints do not say what they are, so the weights decide.
    candidates = ["classify"] if is_classifier(config) else list(_HEADS)
    for task in candidates:
        model, loading_info = _HEADS[task].from_pretrained(path, dtype=torch.float32, output_loading_info=True)
        if not loading_info["missing_keys"]:
            return task, model.eval()
    raise RankyardError(
        f"The model {name} has neither a masked-LM nor a classification head, so its answers would be random. "
        "Train one with `rankyard train`."
    )
