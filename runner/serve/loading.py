"""Opens a model as `rankyard predict` does."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from ..bert.model.loading import NoTrainedHead
from ..bert.model_files import NOTES_KEY, Reader, folder_reader, read_config, require_understood
from ..bert.predictor import Predictor, open_predictor
from ..errors import RankyardError
from .model import ServedModel
from .sources import fetched

log = logging.getLogger(__name__)
# The limits of one forward pass, padding included. They bound memory, and how long a short request waits for a long
# one.
_MAX_SEQUENCES = 64
_MAX_TOKENS = 8192


def load(
    location: str, name: str | None = None, task: str | None = None, pooling: str | None = None, **options: Any
) -> ServedModel:
    """Load the model in a folder, an s3:// prefix or the hub. Results and messages call it `name`, if that is given.

    `task`, `pooling` and the other options of `predict` stand in for the model's own.
    """
    name = name or location
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with fetched(location) as folder:
        try:
            return ServedModel(name, _open(folder, {"model_task": task, "pooling": pooling, **options}))
        except NoTrainedHead:
            head = f"for the task {task}" if task else "that rankyard knows"
            raise RankyardError(
                f"The model {name} has no trained head {head}, so its answers would be random. Train one with "
                "`rankyard train`. To serve its vectors, give --task embed, or on a stack service.modelTask: embed."
            ) from None
        except RankyardError as error:
            raise RankyardError(f"Cannot serve {name}. {error}") from None
        except Exception as error:  # Each library beneath has its own error for a missing or damaged file.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise RankyardError(f"Cannot serve {name}: {cause}. Check its files, or choose another model.") from None


def _open(folder: Path, options: Mapping[str, Any]) -> Predictor:
    require_understood(read := folder_reader(folder))
    _require_stock_model(read)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    limits = {"max_sequences": _MAX_SEQUENCES, "max_tokens": _MAX_TOKENS}
    predictor = open_predictor(folder, device, dict(options), partial(log.info, "%s"), **limits)
    for name in ("pooling", "query_prefix", "document_prefix"):
        if options.get(name) and predictor.task.name != "embed":
            what, task = name.replace("_", " "), predictor.task.name
            raise RankyardError(f"A {what} is for the task embed, but the model's is {task}. Leave it out.")
    return predictor


def _require_stock_model(read: Reader) -> None:
    config = read_config(read)
    if not config:
        raise RankyardError("It has no config.json. Name a run, a model's folder or a model on the hub.")
    own_classes = [name for name in config.get("architectures") or [] if not hasattr(transformers, name)]
    if own_classes and config.get(NOTES_KEY, {}).get("model_def"):
        raise RankyardError(
            f"It is a {own_classes[0]} from a model zoo, whose code the server does not have. "
            "Serve it with your own image and command."
        )
