"""Opens a model as `rankyard predict` does."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from ..bert.data.vocabulary import Vocabulary
from ..bert.hardware import choose_dtype
from ..bert.model.loading import NoTrainedHead, fit_vocabulary, load_trained
from ..bert.model.selection import select_forward
from ..bert.model_defaults import with_models_defaults
from ..bert.model_files import NOTES_KEY, Reader, folder_reader, read_config, require_understood
from ..bert.predictor import Predictor
from ..bert.settings import Settings
from ..errors import RankyardError
from .model import ServedModel
from .sources import fetched

log = logging.getLogger(__name__)
# The limits of one forward pass, padding included. They bound memory, and how long a short request waits for a long
# one. A CPU is no faster with larger passes.
_MAX_SEQUENCES = 64
_MAX_TOKENS = {"cuda": 8192, "cpu": 2048}


def load(location: str, name: str | None = None, task: str | None = None, pooling: str | None = None) -> ServedModel:
    """Load the model in a folder, an s3:// prefix or the hub. Results and messages call it `name`, if that is given.

    `task` and `pooling` stand in for the model's own.
    """
    name = name or location
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with fetched(location) as folder:
        try:
            return ServedModel(name, _open(folder, task, pooling))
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


def _open(folder: Path, task_name: str | None, pooling: str | None) -> Predictor:
    read = folder_reader(folder)
    require_understood(read)
    _require_stock_model(read)
    given: dict[str, Any] = {"task": "predict", "model_task": task_name, "pooling": pooling}
    settings = replace(with_models_defaults("predict", Settings(**given), given, read), model_def=None)
    vocabulary = Vocabulary(folder)
    model, task, changes = load_trained(folder, task_name, settings)
    if pooling and task.name != "embed":
        raise RankyardError(f"A pooling is for the task embed, but the model's is {task.name}. Leave it out.")
    for guess in (*changes.lines(), *task.guesses()):
        log.info("%s", guess)
    if notice := fit_vocabulary(model, vocabulary.size, from_zoo=False):
        log.info("%s", notice)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dtype = choose_dtype(settings.precision, device, training=False)
    forward = select_forward(model.to(device), task, dtype)
    max_tokens = _MAX_TOKENS[device.type]
    return Predictor(forward, vocabulary, settings.max_length, max_sequences=_MAX_SEQUENCES, max_tokens=max_tokens)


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
