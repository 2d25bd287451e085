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
    """`name` is what results and messages call the model, if not `location`."""
    model = name or location
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with fetched(location) as place:
        try:
            task, network = _with_trained_head(place, model)
            tokenizer = transformers.AutoTokenizer.from_pretrained(place)
        except RankyardError:
            raise
        except Exception as error:  # Each library beneath has its own error for a missing or damaged file.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise RankyardError(
                f"Cannot load the model {model}: {cause}. Name a run, a folder, an s3:// prefix or a model on the hub."
            ) from None
        # Given no vocabulary, transformers makes a tokenizer that reads every word as unknown.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise RankyardError(f"The model {model} has no fast tokenizer. Save one beside it with save_pretrained.")
        predictor = Predictor(model, task, network.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer)
    predictor.probe()
    return predictor


def _with_trained_head(place: str, model: str) -> tuple[str, Any]:
    config = transformers.AutoConfig.from_pretrained(place).to_dict()
    own_classes = [name for name in config.get("architectures") or [] if not hasattr(transformers, name)]
    if own_classes and config.get(NOTES_KEY, {}).get("model_def"):
        raise RankyardError(
            f"The model {model} is a {own_classes[0]} from a model zoo, whose code the server does not have. "
            "Serve it with your own image and command."
        )
    # Older checkpoints do not say what they are, so the weights decide.
    for task in ["classify"] if is_classifier(config) else _HEADS:
        network, report = _HEADS[task].from_pretrained(place, dtype=torch.float32, output_loading_info=True)
        if not report["missing_keys"]:
            return task, network.eval()
    raise RankyardError(
        f"The model {model} has neither a masked-LM nor a classification head, so its answers would be random. "
        "Train one with `rankyard train`."
    )
