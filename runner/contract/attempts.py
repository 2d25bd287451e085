"""attempts/N.json in the run's folder: the main node's account of one attempt, which outlives Batch's."""

import json
import re
from dataclasses import asdict, dataclass, fields

from ..errors import require_known_format
from .failures import Failure
from .stores import Source, Store

FORMAT = 1


@dataclass
class Attempt:
    attempt: int
    started: float
    updated: float  # If the main node is lost, this is when it was last seen.
    launched: float | None = None
    ended: float | None = None
    state: str = "running"  # Then succeeded, failed or cancelled.
    failure: Failure | None = None
    first_step: int | None = None  # The newest whole checkpoint when it began.
    format: int = FORMAT

    @property
    def seconds(self) -> float:
        return self.updated - self.started

    def save(self, store: Store) -> None:
        store.write(f"attempts/{self.attempt}.json", json.dumps(asdict(self), indent=1).encode())


def read_attempts(source: Source) -> list[Attempt]:
    attempts = []
    for name in filter(re.compile(r"attempts/\d+\.json").fullmatch, source.list("attempts/")):
        values = json.loads(source.read(name) or "")
        require_known_format(name, values["format"], FORMAT)
        values["failure"] = values["failure"] and Failure(**values["failure"])
        attempts.append(Attempt(**{known.name: values[known.name] for known in fields(Attempt)}))
    return sorted(attempts, key=lambda attempt: attempt.attempt)
