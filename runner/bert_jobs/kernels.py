"""The job of `rankyard kernels`."""

from typing import Any

from ..bert.model_files import require_length
from ..bert.settings import PROGRAM, Settings
from ..errors import RankyardError
from ..jobs.job import BuiltInJob
from ..target import Target
from .building import require_trainer
from .models import resolve_model
from .options import given_options

_LONGEST_SECONDS = 1800


def kernels_job(model: str | None, target: Target, **options: Any) -> BuiltInJob:
    """It needs no weights and no data, as speed depends on neither."""
    settings, inputs = Settings(**given_options(options)), {}
    if settings.precision == "int8":
        raise RankyardError("--precision int8 does not train, and `kernels` times training. Leave it out.")
    require_trainer("kernels", target)
    if model:
        found = resolve_model(model, target, weights=False)
        if not found.config:
            raise RankyardError(f"--model is {model}, but that has no config.json. Give a folder from save_pretrained.")
        require_length(found.config, settings.max_length)
        inputs["model"] = found.location
    command = [*PROGRAM, "kernels", *settings.arguments()]
    return BuiltInJob(command=command, name="kernels", inputs=inputs, ranks_per_node=1, timeout=_LONGEST_SECONDS)
