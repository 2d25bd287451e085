"""attempts/N.json in the run's folder: the main node's account of one attempt, which outlives Batch's."""

import json
import re
from dataclasses import asdict, dataclass, field, fields

from ..errors import require_known_format
from .failures import Failure
from .stores import ReadOnlyStore, Store

FORMAT = 1


@dataclass
class Attempt:
    """One try at a run. Times are seconds since the epoch.

    Attributes:
        attempt: Its number, from 1.
        started: When the main node started.
        updated: When this record was last written. If the main node was lost, that is when it was last seen.
        launched: When the ranks were started, after all nodes had joined and staged their inputs.
        ended: When it ended, if the main node lived to say so.
        state: running, succeeded, failed or cancelled.
        failure: Why it failed or was cancelled.
        first_step: The step of the newest whole checkpoint when it began.
        format: The version of the stored record.
        warnings: Sentences about what was not kept, or seems wrong, also when it succeeded.
        cancelled: When the main node saw a request to stop, after which the nodes still store their files.
        faulty_host: The boot id of the instance whose GPU failed.
    """

    attempt: int
    started: float
    updated: float
    launched: float | None = None
    ended: float | None = None
    state: str = "running"
    failure: Failure | None = None
    first_step: int | None = None
    format: int = FORMAT
    warnings: list[str] = field(default_factory=list)
    cancelled: float | None = None
    faulty_host: str | None = None

    @property
    def seconds(self) -> float:
        """How long it has run."""
        return self.updated - self.started

    def save(self, store: Store) -> None:
        store.write(f"attempts/{self.attempt}.json", json.dumps(asdict(self), indent=1).encode())


def read_attempts(store: ReadOnlyStore) -> list[Attempt]:
    attempts = []
    for name in filter(re.compile(r"attempts/\d+\.json").fullmatch, store.list("attempts/")):
        values = json.loads(store.read(name) or "")
        require_known_format(name, values["format"], FORMAT)
        if values["failure"]:
            values["failure"] = Failure(**values["failure"])
        attempts.append(
            Attempt(**{known.name: values[known.name] for known in fields(Attempt) if known.name in values})
        )
    return sorted(attempts, key=lambda attempt: attempt.attempt)
