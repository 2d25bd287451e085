"""The service container's entry point. The bootstrap passes it the path of the spec that the stack wrote."""

import json
import sys
from pathlib import Path

from ..bert.libraries import require_transformers
from ..errors import RankyardError
from .server import serve

# The spec and this code travel together, so they always agree.
spec = json.loads(Path(sys.argv[1]).read_text())
try:
    require_transformers()
    serve(
        spec["model"],
        "0.0.0.0",
        spec["port"],
        task=spec["task"],
        pooling=spec["pooling"],
        queue_url=spec["queue_url"],
        results_prefix=spec["results_prefix"],
        **spec["options"],
    )
except RankyardError as error:
    sys.exit(f"rankyard: {error}")
