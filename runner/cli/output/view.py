"""How a terminal shows what was submitted: while it goes, when asked, and at its end."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import typer

from ...backends.status import STILL_WAITING_EXIT_CODE, Status
from ...base.terminal import say
from ...runs.submitted import StillWaiting, Submitted


class View(ABC):
    shown: Submitted

    @abstractmethod
    def describe(self, status: Status) -> str: ...

    @abstractmethod
    def as_dict(self, status: Status) -> dict[str, Any]: ...

    @abstractmethod
    def summary(self) -> Any:
        """What its summary.json holds."""

    @abstractmethod
    def _wait(self, timeout: float | None, with_lines: bool, on_stdout: bool) -> Status: ...

    def status_text(self, status: Status) -> str:
        return self.describe(status)

    def status_json(self, status: Status) -> dict[str, Any]:
        return self.as_dict(status)

    def _afterword(self, status: Status) -> tuple[list[str], dict[str, Any]]:
        """More lines for the result, and more keys for its JSON."""
        return [], {}

    def show(self, status: Status, as_json: bool) -> None:
        print(json.dumps(self.as_dict(status), indent=2) if as_json else self.describe(status))

    def follow(self, timeout: float | None = None, *, with_lines: bool = True, on_stdout: bool = True) -> Status:
        try:
            return self._wait(timeout, with_lines, on_stdout)
        except StillWaiting as error:
            say(str(error))
            raise typer.Exit(STILL_WAITING_EXIT_CODE) from None
        except Exception:
            if not self.shown.backend.stops_with_client:  # Such as a lost network, or credentials that expired.
                say(f"Run {self.shown.id} can no longer be watched. {self.shown.still_on()}")
            raise

    def exit_with_result(self, status: Status, as_json: bool, fetched: Path | None = None) -> None:
        say(self.describe(status))
        lines, keys = self._afterword(status)
        for line in [*lines, *([f"Fetched to: {fetched}"] if fetched else [])]:
            say(line)
        if as_json:
            print(json.dumps(self.as_dict(status) | {"summary": self.summary()} | keys, indent=2))
        raise typer.Exit(status.exit_code)
