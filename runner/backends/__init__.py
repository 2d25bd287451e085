"""Where a job runs: as processes on this machine, in Docker, or on AWS Batch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .backend import Backend


def backend_named(name: str) -> "Backend":
    """The backend that a target or a run's record names. Only that one is imported, so a local run loads no boto3."""
    if name == "batch":
        from .batch.backend import BatchBackend

        return BatchBackend()
    if name == "docker":
        from .local.docker import DockerBackend

        return DockerBackend()
    from .local.processes import LocalBackend

    return LocalBackend()
