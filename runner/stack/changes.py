"""The steps of a preview, and the progress of a deployment, from Pulumi's engine events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pulumi.automation import EngineEvent, StepEventMetadata

_DONE = {"create": "created", "update": "updated", "replace": "replaced", "delete": "deleted", "keep": "kept"}


@dataclass(frozen=True)
class Change:
    """What would happen to one resource. `operation` is create, update, replace, delete or keep.

    A resource that is kept leaves the stack, but stays on AWS.
    """

    operation: str
    urn: str
    properties: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """Such as aws:batch/jobQueue:JobQueue."""
        return self.urn.split("::")[2].rpartition("$")[2]

    @property
    def resource(self) -> str:
        return f"{self.kind.rpartition(':')[2]} {self.urn.rpartition('::')[2]}"

    def __str__(self) -> str:
        return f"{self.operation:<7} {self.resource}" + (f" ({', '.join(self.properties)})" if self.properties else "")


class Recorder:
    """Listens to one run of Pulumi."""

    def __init__(self, progress: Callable[[str], None], *, planning: bool) -> None:
        self.changes: list[Change] = []
        self.errors: list[str] = []
        self._warned: set[str] = set()
        self._progress, self._planning = progress, planning

    def __call__(self, event: EngineEvent) -> None:
        if event.resource_pre_event and (change := _change(event.resource_pre_event.metadata)):
            self.changes.append(change)
            if not self._planning:
                self._progress(f"{change.operation.removesuffix('e')}ing {change.resource}")
        elif event.res_outputs_event and not self._planning and (change := _change(event.res_outputs_event.metadata)):
            self._progress(f"{_DONE[change.operation]} {change.resource}")
        elif (note := event.diagnostic_event) and (message := note.message.strip()):
            if note.severity == "error":
                source = Change("", note.urn).resource if note.urn else "Stack "
                self.errors.append(message if source.startswith("Stack ") else f"{source}: {message}")
            elif note.severity != "debug" and message not in self._warned:
                self._warned |= {message} if note.severity == "warning" else set()
                self._progress(message)


def _change(step: StepEventMetadata) -> Change | None:
    """None for components and providers, which are not things on AWS, and for the halves of a replacement."""
    operation = step.op.value
    if operation not in _DONE or step.type.startswith(("pulumi:", "rankyard:")):
        return None
    if operation == "delete" and step.old and step.old.retain_on_delete:
        return Change("keep", step.urn)
    if operation != "update" or not (step.old and step.new):
        return Change(operation, step.urn, tuple(step.diffs or ()))
    before, after = step.old.inputs or {}, step.new.inputs or {}
    paths = [path for key in step.diffs or () for path in _changed_paths(key, before.get(key), after.get(key))]
    return Change(operation, step.urn, tuple(paths))


def _changed_paths(key: str, before: Any, after: Any) -> list[str]:
    """One level deeper where that is known, like computeResources.maxVcpus."""
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        inner = [name for name in sorted({*before, *after} - {"__defaults"}) if before.get(name) != after.get(name)]
        return [f"{key}.{name}" for name in inner] or [key]
    return [key]
