"""run.json: what was submitted, by whom and where."""

import json
import os
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from .errors import RankyardError, require_known_format
from .outputs import PoolOutputs

FORMAT = 1
RECORD_NAME = "run.json"


class BatchPlace(BaseModel):
    log_group: str
    pool: PoolOutputs
    job_id: str | None = None  # Without it the job is found by its name, which is the run's id.


class RunRecord(BaseModel):
    format: int = FORMAT
    id: str
    job: dict[str, Any]
    backend: str
    submitter: str
    created: float
    nodes: int
    ranks_per_node: int
    digests: dict[str, str] = {}
    resumed_from: str | None = None
    first_attempt: int = 1
    stack: str | None = None
    region: str | None = None
    pool: str | None = None
    instance_type: str | None = None
    price_per_hour: float | None = None  # For one node.
    batch: BatchPlace | None = None

    def to_json(self) -> bytes:
        return json.dumps(self.model_dump(mode="json"), indent=1).encode()

    @classmethod
    def from_json(cls, content: bytes, location: str) -> "RunRecord":
        try:
            values = json.loads(content)
            require_known_format(f"{location}/{RECORD_NAME}", dict(values).get("format"), FORMAT)
            return cls.model_validate(values)
        except (ValueError, TypeError, ValidationError):
            raise RankyardError(f"{location}/{RECORD_NAME} is not a run's record. Name a run's folder.") from None


def new_run_id(name: str) -> str:
    return f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def run_in(folder: Path) -> str | None:
    """The id of the run that a folder holds."""
    try:
        values = json.loads((folder / RECORD_NAME).read_bytes())
        return str(values["id"]) if {"format", "id", "job"} <= values.keys() else None
    except (OSError, ValueError, AttributeError):
        return None


def require_free(folder: Path, run_id: str | None = None) -> None:
    """A folder takes a run if it is new or empty, or already that run's."""
    if held := run_in(folder):
        if held != run_id:
            raise RankyardError(f"{folder} holds another run, {held}, and is never overwritten. Choose another folder.")
    elif folder.exists() and not (folder.is_dir() and all(path.name[0] == "." for path in folder.iterdir())):
        raise RankyardError(f"{folder} is not an empty folder, and a run could overwrite it. Choose a new one.")
