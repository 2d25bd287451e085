"""The JSON Schema of a stack's file, for editors. `python -m rankyard.components.config.schema PROJECT` prints it."""

import json
import sys
from typing import Any

from .stack_settings import StackSettings


def stack_schema(project: str) -> dict[str, Any]:
    """Other keys are allowed at the top, since providers and the user's program have their own."""
    settings = StackSettings.model_json_schema()
    models = settings.pop("$defs")
    for name, shorthand in (("ImageSettings", "string"), ("BudgetSettings", "number")):
        models[name] = {"anyOf": [models[name], {"type": shorthand}]}
    keys = {f"{project}:{key}": schema for key, schema in settings["properties"].items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "rankyard stack file",
        "type": "object",
        "properties": {"config": {"type": "object", "properties": keys}},
        "$defs": models,
    }


if __name__ == "__main__":
    print(json.dumps(stack_schema(sys.argv[1]), indent=1))
