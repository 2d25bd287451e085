"""Reads what is deployed from Pulumi's state, which unlike the outputs is there after a failed update too."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..outputs import outputs_parameter
from .urns import is_ours

DATA_KINDS = {
    "aws:s3/bucket:Bucket": "bucket",
    "aws:ecr/repository:Repository": "repository",
    "aws:efs/fileSystem:FileSystem": "EFS file system",
    "aws:sqs/queue:Queue": "queue",
    "aws:kms/key:Key": "KMS key",
}


@dataclass(frozen=True)
class Kept:
    """A store of data that outlives its stack. What it holds goes on being billed.

    Attributes:
        kind: "bucket", "repository", "EFS file system", "queue" or "KMS key".
        name: Its name, or else its id.
    """

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def store_of(resource: Mapping[str, Any]) -> Kept:
    kind = DATA_KINDS[resource["type"]]
    if kind == "KMS key":  # As settings name it.
        return Kept(kind, resource["outputs"]["arn"])
    return Kept(kind, resource["id"].rpartition("/")[2] if kind == "queue" else resource["id"])  # Its id is its URL.


@dataclass(frozen=True)
class Queue:
    """A deployed Batch job queue, and the pool that it belongs to."""

    arn: str
    pool_urn: str

    @property
    def name(self) -> str:
        return self.arn.rpartition("/")[2]

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    @property
    def account(self) -> str:
        return self.arn.split(":")[4]


@dataclass(frozen=True)
class Controller:
    urn: str
    region: str
    plans: str  # The s3:// folder with a file for each run that it looks after.


@dataclass(frozen=True)
class State:
    """The resources in a stack's exported state."""

    resources: Sequence[Mapping[str, Any]]

    def queues(self) -> list[Queue]:
        return [
            Queue(queue["outputs"]["arn"], queue["parent"]) for queue in self._of_type("aws:batch/jobQueue:JobQueue")
        ]

    def controller(self) -> Controller | None:
        for function in self._of_type("aws:lambda/function:Function"):
            variables = (function["inputs"].get("environment") or {}).get("variables") or {}
            if "RANKYARD_PLANS" in variables:
                return Controller(
                    function["urn"], function["outputs"]["arn"].split(":")[3], variables["RANKYARD_PLANS"]
                )
        return None

    def is_protected(self) -> bool:
        return any(resource.get("protect") for resource in self.resources)

    def vpc_ids(self) -> list[str]:
        return [vpc["id"] for vpc in self._of_type("aws:ec2/vpc:Vpc")]

    def job_definitions(self) -> set[tuple[str, str]]:
        """The region and name of each pool's job definition."""
        found = [definition["outputs"] for definition in self._of_type("aws:batch/jobDefinition:JobDefinition")]
        return {(definition["arn"].split(":")[3], definition["name"]) for definition in found}

    def data(self, *, kept: bool) -> list[Kept]:
        """The stores of data that a destroy would keep, or else those that it would delete."""
        stores = []
        for resource_type in DATA_KINDS:
            for resource in self._of_type(resource_type):
                if resource.get("retainOnDelete", False) == kept:
                    stores.append(store_of(resource))
        return stores

    def ours(self, urn: str) -> Mapping[str, Any] | None:
        """The resource, if it is in one of rankyard's components."""
        return next((each for each in self.resources if each["urn"] == urn and is_ours(urn)), None)

    def names_with(self, store: Mapping[str, Any]) -> set[str]:
        """The names of the store and of those that share its fate, as a queue's dead letters do."""
        return {
            store_of(each).name for each in self._of_type(store["type"]) if each.get("parent") == store.get("parent")
        }

    def published_as(self) -> str | None:
        """The stack's name when its outputs were last published. None if they never were."""
        for parameter in self._of_type("aws:ssm/parameter:Parameter"):
            if found := re.fullmatch(outputs_parameter("[^/]+", "([^/]+)"), parameter["id"]):
                return found[1]
        return None

    def ancestors(self, urn: str) -> list[str]:
        parent = next((resource.get("parent") for resource in self.resources if resource["urn"] == urn), None)
        return [parent, *self.ancestors(parent)] if parent else []

    def _of_type(self, kind: str) -> list[Mapping[str, Any]]:
        """The resources of this type in rankyard's components, without any that the user has added to the program."""
        return [resource for resource in self.resources if resource["type"] == kind and is_ours(resource["urn"])]
