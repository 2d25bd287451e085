"""Batch cannot override an image at submit time, so another image gets its own copy of the pool's job definition."""

import hashlib
import json
from typing import Any

from botocore.exceptions import ClientError

from ....base.aws import Aws
from ....errors import RankyardError
from ....outputs import PoolOutputs


def derived_definition(aws: Aws, pool: PoolOutputs, image: str) -> dict[str, Any]:
    """The RegisterJobDefinition request. Its name covers all its content, so a change to the pool gives a new one."""
    revisions = _active(aws, pool.job_definition)
    if not revisions:
        raise RankyardError(
            f"The job definition {pool.job_definition} is not active. "
            "To restore it, run `rankyard stack refresh` and then `rankyard stack up` for its stack."
        )
    newest = max(revisions, key=lambda definition: definition["revision"])
    accepted = aws.client("batch").meta.service_model.operation_model("RegisterJobDefinition").input_shape.members
    request = {key: value for key, value in newest.items() if key in accepted and value not in ({}, [])}
    if tags := {key: value for key, value in request.pop("tags", {}).items() if not key.startswith("aws:")}:
        request["tags"] = tags
    ranges = request.get("nodeProperties", {}).get("nodeRangeProperties", [])
    for container in [each["container"] for each in ranges] or [request["containerProperties"]]:
        container["image"] = image
    digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:16]
    return request | {"jobDefinitionName": f"{pool.job_definition}-image-{digest}"}


def register(aws: Aws, request: dict[str, Any]) -> None:
    """Register the job definition, unless an active one has its name."""
    if _active(aws, request["jobDefinitionName"]):
        return
    try:
        aws.client("batch").register_job_definition(**request)
    except ClientError as error:
        if "AccessDenied" not in error.response["Error"]["Code"]:
            raise
        raise RankyardError(
            f"{error}. A job with an image of its own needs the stack's imageBuilderPolicyArn: ask for it to be "
            "attached to you, or leave out `image` to use the pool's."
        ) from None


def _active(aws: Aws, name: str) -> list[dict[str, Any]]:
    return aws.pages("batch", "describe_job_definitions", "jobDefinitions", jobDefinitionName=name, status="ACTIVE")
