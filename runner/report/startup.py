"""Where the time before a run's first step went."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..base.units import show_seconds
from ..contract.control.ledger import Ledger
from ..contract.job.timeouts import RECORD_SECONDS
from ..contract.run.attempts import Attempt
from ..contract.run.layout import METRICS
from ..contract.run.record import RunRecord

PARTS = {"queue": "queue", "boot_and_pull": "boot and pull", "staging": "staging", "loading": "loading"}
# A new instance gets its first job within this. One that had been up for longer was not started for this run.
_LONGEST_BOOT_SECONDS = 300


@dataclass(frozen=True)
class Stretch:
    parts: list[str]  # Several if the moments between them are not known.
    seconds: float

    @property
    def title(self) -> str:
        return " + ".join(PARTS[part] for part in self.parts)


@dataclass
class Startup:
    """Of a run's first attempt."""

    stretches: list[Stretch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What is not known, and what is assumed.

    @property
    def seconds(self) -> float:
        return sum(stretch.seconds for stretch in self.stretches)

    @property
    def unknown(self) -> list[str]:
        """The parts that are in no stretch, as their end is not known."""
        return [title for part, title in PARTS.items() if not any(part in each.parts for each in self.stretches)]

    def as_json(self) -> dict[str, Any]:
        alone = {each.parts[0]: each.seconds for each in self.stretches if len(each.parts) == 1}
        return {part: alone.get(part) for part in PARTS} | {
            "total": None if self.unknown else self.seconds,
            "together": [{"parts": each.parts, "seconds": each.seconds} for each in self.stretches if each.parts[1:]],
            "notes": self.notes,
        }


def read_startup(
    record: RunRecord,
    attempts: Iterable[Attempt],
    ledger: Ledger | None,
    step_times: Iterable[float],
) -> Startup:
    attempt = next((each for each in attempts if each.attempt >= record.first_attempt), None)
    if attempt is None:
        return Startup(notes=["No attempt has started."])
    notes: list[str] = []
    if record.min_nodes:
        notes.append("Each node of an elastic run waits, boots and stages at its own pace, so those are one figure.")
        ends: list[float | None] = [None, None]
    elif record.stack:
        ends = [_end_of_queue(record, attempt, ledger, notes), attempt.joined]
    else:
        notes.append("On this machine, the queue lasts until the main node starts, and boot until the others have.")
        ends = [attempt.started, attempt.joined]
    if attempt.launched and not attempt.joined:
        notes.append("An earlier release ran it, and did not record when the last node joined.")
    ends += [attempt.launched, _first_step(attempt, step_times, notes)]
    if record.after or record.sweep:
        notes.append("The queue includes its wait for other runs.")
    return Startup(_stretches(record.created, ends), notes)


def _end_of_queue(record: RunRecord, attempt: Attempt, ledger: Ledger | None, notes: list[str]) -> float | None:
    """Batch shows a job as queued until its instance has booted, so only the instance knows when that began."""
    jobs = ledger.jobs if ledger else []
    placed = max((job.placed for job in jobs if job.placed and job.first_attempt <= attempt.attempt), default=None)
    if placed is None or attempt.booted is None:
        notes.append("Nothing recorded when the job got its instance, so the queue cannot be told from boot and pull.")
        return None
    is_new = attempt.booted >= max(record.created, placed - _LONGEST_BOOT_SECONDS)
    uptime = show_seconds(max(placed - attempt.booted, 0))
    taken = "to have been started for it" if is_new else "to have been there already, and its boot is not counted"
    notes.append(f"The main node's instance had been up for {uptime} when it got the job. It is taken {taken}.")
    return attempt.booted if is_new else placed


def _first_step(attempt: Attempt, step_times: Iterable[float], notes: list[str]) -> float | None:
    """When it ended. A resumed run's metrics start with the steps of the run before."""
    if not attempt.launched:
        notes.append(f"Attempt {attempt.attempt} has not started its ranks.")
        return None
    # The record of an attempt that is running, or was lost, is a little behind.
    last = attempt.ended or attempt.updated + RECORD_SECONDS
    first = min((time for time in step_times if attempt.launched <= time <= last), default=None)
    if first is None:
        notes.append(f'Loading is not known, as no line of {METRICS} has a "time" within attempt {attempt.attempt}.')
    return first


def _stretches(start: float, ends: list[float | None]) -> list[Stretch]:
    stretches, parts = [], []
    for part, end in zip(PARTS, ends, strict=True):
        parts.append(part)
        if end is not None:
            stretches.append(Stretch(parts, max(end - start, 0)))  # The client's clock and the nodes' may disagree.
            start, parts = max(start, end), []
    return stretches
