"""The records that a stack of an earlier release lacks, worked out from its outputs."""

import re
from collections.abc import Iterator
from typing import Any

from ...runner.outputs import StackOutputs


def unrecorded_stores(outputs: StackOutputs, prefix: str, *, has_own_file_system: bool) -> Iterator[dict[str, Any]]:
    """Release 0.1 recorded none, so what Pulumi would do to them is unknown. `prefix` starts the stack's names."""

    def given(name: str) -> str | None:
        return None if re.fullmatch(rf"{re.escape(prefix)}(-runs)?-[0-9a-f]+", name) else name

    repository = outputs.registry.partition("/")[2]
    yield {"kind": "bucket", "name": outputs.bucket, "given_name": given(outputs.bucket)}
    yield {"kind": "repository", "name": repository, "given_name": given(repository)}
    if any(pool.shared_folder for pool in outputs.pools.values()) and not has_own_file_system:
        yield {"kind": "file-system", "name": "of this stack"}


def unrecorded_queue(outputs: StackOutputs) -> Iterator[dict[str, Any]]:
    """Releases before 0.3 did not record the service's queue, and deleted one that they had made."""
    if (service := outputs.service) and service.queue_url:
        name, component = service.queue_url.rpartition("/")[2], f"{service.name.rpartition('-')[0]}-requests"
        given_name = None if name.rpartition("-")[0] == component else name
        fate = "delete" if service.dead_letter_queue_url else "existing"
        yield {"kind": "queue", "name": name, "given_name": given_name, "fate": fate, "component": component}
