"""How far rank 0 has come: from its `step N/M` lines, or else its progress bar, or else its metrics."""

import contextlib
import os
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from ...contract.records import DamagedRecord, decode
from ...contract.run.layout import STEP_LINE
from ...contract.run.usage import Progress

_BAR = re.compile(r"%\|[^|]*\| *([0-9]{1,12})/([0-9]{1,12}) \[")  # tqdm's.
_MARK_SECONDS, _MOST_MARKS = 10, 60
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class _Metrics:
    step: float


class ProgressReader:
    def __init__(self, metrics: Path) -> None:
        self._metrics = metrics
        self._last: Progress | None = None
        self._marks: deque[tuple[float, int]] = deque(maxlen=_MOST_MARKS)  # Times and steps.

    def note(self, lines: list[str], now: float) -> None:
        wants_bar = not self._last or self._last.is_from_bar
        for line in reversed(lines):
            if found := STEP_LINE.match(line) or (wants_bar and "%|" in line and _BAR.search(line)):
                self._move(int(found[1]), int(found[2]), found.re is _BAR, now)
                return

    def _move(self, step: int, total: int, is_from_bar: bool, now: float) -> None:
        if self._last and (total != self._last.total or step < self._last.step):
            self._marks.clear()
        if not self._marks or now >= self._marks[-1][0] + _MARK_SECONDS:
            self._marks.append((now, step))
        since, first = self._marks[0]
        left = max(total - step, 0) * (now - since) / (step - first) if step > first else None
        self._last = Progress(step, total, left, is_from_bar)

    def read(self) -> Progress | None:
        return self._last or self._from_metrics()

    def _from_metrics(self) -> Progress | None:
        with contextlib.suppress(OSError), self._metrics.open("rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            for line in reversed(file.read().splitlines()):
                with contextlib.suppress(DamagedRecord):
                    if 0 <= (step := int(decode(_Metrics, line).step)) < 2**63:
                        return Progress(step)
        return None
