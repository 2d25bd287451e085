"""How far a training has come in its rows. Each checkpoint holds that, and the client reads it without torch."""

import json
from dataclasses import dataclass

STATE = "state.json"


@dataclass(frozen=True)
class Position:
    order: str  # A hash of the rows, and of all that decides their order.
    rows: int  # In one epoch.
    seen: int  # Over all epochs.

    @property
    def epochs(self) -> float:
        return self.seen / self.rows

    @classmethod
    def in_state(cls, content: bytes) -> "Position | None":
        """A checkpoint of format 1 has none."""
        found = json.loads(content).get("position")
        return cls(**found) if found else None
