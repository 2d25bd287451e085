"""The job file's JSON Schema. After changing Job, renew it with `python -m rankyard.runner.project.schema`."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ..jobs.job import Job

PUBLISHED = Path(__file__).with_name("job.schema.json")


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    schema = Job.model_json_schema(schema_generator=_Untitled)
    keys = schema["properties"]
    # In a job file these are the text that was written, so `--steps, 200` needs no quotes.
    word = {"type": ["string", "number", "boolean"]}
    keys["command"]["items"] = keys["environment"]["additionalProperties"] = word
    keys["name"] |= {"type": ["string", "integer"]}
    keys["nodes"] |= {"type": ["integer", "string"], "pattern": r"^\d+( *- *\d+)?$"}
    keys["pool"]["anyOf"].append({"type": "array", "items": {"type": "string"}, "minItems": 1})
    for name in ("environment", "secrets", "inputs", "mounts"):
        keys[name]["type"] = ["object", "null"]
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "rankyard job file"}
    del schema["title"]
    return json.dumps(heading | schema, indent=2) + "\n"


if __name__ == "__main__":
    PUBLISHED.write_text(schema_text())
