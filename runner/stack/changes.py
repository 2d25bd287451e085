"""The steps of a preview, and the progress of a deployment, from Pulumi's engine events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pulumi.automation import DiagnosticEvent, EngineEvent, StepEventMetadata

from .idle_cost import NAME
from .state import DATA_KINDS
from .urns import Urn

_DOING = {"create": "creating", "update": "updating", "replace": "replacing", "delete": "deleting", "keep": "keeping"}
_DONE = {"create": "created", "update": "updated", "replace": "replaced", "delete": "deleted", "keep": "kept"}


@dataclass(frozen=True)
class Change:
    """What an update would do to one resource. `str()` gives it as one line of a preview.

    Attributes:
        operation: create, update, replace, delete or keep. A resource that is kept leaves the stack, but stays on AWS.
        urn: The resource's URN.
        properties: The properties that differ, such as computeResources.maxVcpus, where Pulumi names them.
    """

    operation: str
    urn: str
    properties: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """The resource's Pulumi type, such as aws:batch/jobQueue:JobQueue."""
        return Urn.parse(self.urn).type

    @property
    def resource(self) -> str:
        """The resource's short type and its name, such as "JobQueue rankyard-dev-gpu"."""
        return f"{self.kind.rpartition(':')[2]} {Urn.parse(self.urn).name}"

    def __str__(self) -> str:
        line = f"{self.operation:<7} {self.resource}"
        if self.properties:
            line += f" ({', '.join(self.properties)})"
        return line


class EventRecorder:
    """Collects the changes and errors of one Pulumi operation, and reports its steps unless it is only `planning`."""

    def __init__(self, progress: Callable[[str], None], *, planning: bool) -> None:
        self.changes: list[Change] = []
        self.errors: list[str] = []
        self.planned: list[tuple[str, Mapping[str, Any]]] = []  # The type and inputs of all that the program has.
        self.finished: list[StepEventMetadata] = []
        self._warnings: set[str] = set()
        self._progress = progress
        self._planning = planning

    def __call__(self, event: EngineEvent) -> None:
        if event.resource_pre_event:
            self._on_step_start(event.resource_pre_event.metadata)
        elif event.res_outputs_event:
            self._on_step_end(event.res_outputs_event.metadata)
        elif event.diagnostic_event:
            self._on_diagnostic(event.diagnostic_event)

    def _on_step_start(self, step: StepEventMetadata) -> None:
        if step.new and step.op.value in ("same", "create", "update", "replace"):
            self.planned.append((step.type, {**(step.new.inputs or {}), NAME: Urn.parse(step.urn).name}))
        if change := _change(step):
            self.changes.append(change)
            self._say(_DOING, change)

    def _on_step_end(self, step: StepEventMetadata) -> None:
        self.finished.append(step)
        if change := _change(step):
            self._say(_DONE, change)

    def _say(self, words: Mapping[str, str], change: Change) -> None:
        # A bucket's settings and objects are only let go of. They share the fate of the bucket.
        if not self._planning and (change.operation != "keep" or change.kind in DATA_KINDS):
            self._progress(f"{words[change.operation]} {change.resource}")

    def _on_diagnostic(self, diagnostic: DiagnosticEvent) -> None:
        message = diagnostic.message.strip()
        if not message or diagnostic.severity == "debug":
            return
        if diagnostic.severity == "error":
            resource = Change("", diagnostic.urn).resource if diagnostic.urn else ""
            if resource and not resource.startswith("Stack "):
                message = f"{resource}: {message}"
            self.errors.append(message)
        elif message not in self._warnings:
            if diagnostic.severity == "warning":  # Each is shown once.
                self._warnings.add(message)
                message = f"warning: {message}"
            self._progress(message)


def _change(step: StepEventMetadata) -> Change | None:
    """The step as a change on AWS. None for components and providers, and for the two halves of a replacement."""
    operation = step.op.value
    if operation not in _DONE or step.type.startswith(("pulumi:", "rankyard:")):
        return None
    if operation == "delete" and step.old and step.old.retain_on_delete:
        return Change("keep", step.urn)
    if operation != "update" or not (step.old and step.new):
        return Change(operation, step.urn, tuple(step.diffs or ()))
    before, after = step.old.inputs or {}, step.new.inputs or {}
    paths = []
    for key in step.diffs or ():
        paths += _changed_paths(key, before.get(key), after.get(key))
    return Change(operation, step.urn, tuple(paths))


def _changed_paths(key: str, before: Any, after: Any) -> list[str]:
    """What changed under `key`: one level deeper if it holds a map, like computeResources.maxVcpus."""
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        inner = [name for name in sorted({*before, *after} - {"__defaults"}) if before.get(name) != after.get(name)]
        return [f"{key}.{name}" for name in inner] or [key]
    return [key]
