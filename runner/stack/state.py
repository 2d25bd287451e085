"""What a stack's state says is deployed. It serves where the outputs are missing, after a failed update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_DATA = {"aws:s3/bucket:Bucket": "bucket", "aws:efs/fileSystem:FileSystem": "EFS file system"}


@dataclass(frozen=True)
class Kept:
    """Data that outlives the stack, and goes on being billed."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Queue:
    arn: str
    pool_urn: str

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    @property
    def account(self) -> str:
        return self.arn.split(":")[4]


@dataclass(frozen=True)
class State:
    resources: Sequence[Mapping[str, Any]]

    def queues(self) -> list[Queue]:
        return [Queue(queue["outputs"]["arn"], queue["parent"]) for queue in self._of("aws:batch/jobQueue:JobQueue")]

    def job_definitions(self) -> set[tuple[str, str]]:
        """Each one's region and name."""
        found = [definition["outputs"] for definition in self._of("aws:batch/jobDefinition:JobDefinition")]
        return {(definition["arn"].split(":")[3], definition["name"]) for definition in found}

    def data(self, *, kept: bool) -> list[Kept]:
        """The stores of data that a destroy would keep, or else those that it would delete."""
        stores = [store for kind in _DATA for store in self._of(kind) if store.get("retainOnDelete", False) == kept]
        return [Kept(_DATA[store["type"]], store["id"]) for store in stores]

    def ancestors(self, urn: str) -> list[str]:
        parent = next((resource.get("parent") for resource in self.resources if resource["urn"] == urn), None)
        return [parent, *self.ancestors(parent)] if parent else []

    def _of(self, kind: str) -> list[Mapping[str, Any]]:
        """Ours only: the user may have added resources to the program."""
        return [
            resource for resource in self.resources if resource["type"] == kind and "::rankyard:" in resource["urn"]
        ]
