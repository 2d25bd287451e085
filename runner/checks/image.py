"""Whether the nodes can pull the job's image and run in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..contract.system.threads import in_parallel
from ..errors import RankyardError
from ..images.contents import architecture_fault, content_faults
from ..images.engine import local_image
from ..images.registry import Repository, Unreadable, open_repository
from ..images.resolve import NOT_PUSHED_YET, plan_for_batch
from ..jobs.job import PROJECT_IMAGE, Job
from ..outputs import PoolOutputs
from ..target import Target
from .findings import Finding

_NAME = "Image"
# A refresh does not notice that an image was deleted.
_RESTORE = "Push it again: `pulumi up --stack STACK --replace URN`. `pulumi stack --show-urns` lists the URNs."


@dataclass(frozen=True)
class ImageSize:
    packed: int
    unpacked: int

    @classmethod
    def of(cls, repository: Repository, layers: Sequence[Any]) -> "ImageSize":
        return cls(sum(each["size"] for each in layers), sum(in_parallel(repository.unpacked_bytes, layers)))


def check_image(job: Job, target: Target, pool: PoolOutputs) -> tuple[Finding, ImageSize | None]:
    name = job.image or pool.image
    if name == PROJECT_IMAGE:
        try:
            name = plan_for_batch(job, target, pool.node, build=True, push=True).name
        except Unreadable:
            raise
        except RankyardError as error:
            return Finding.refusal(_NAME, error), None
        if name.endswith(NOT_PUSHED_YET):
            detail = "The project's own image has changed, or was never pushed. A run would first build and push it."
            return Finding(_NAME, "unknown", detail, "Run `rankyard push`, then check again."), None

    repository = open_repository(name, target.aws, target.stack_outputs)
    if not (remote := repository.image(repository.name.version, pool.node.architecture)):
        restore = "Check its name and tag, or push it." if job.image else _RESTORE
        return Finding(_NAME, "fail", f"{name} is not in its registry, so nodes cannot pull it.", restore), None
    size = ImageSize.of(repository, remote.layers)
    if fault := architecture_fault(name, remote.architectures, pool.node):
        return Finding.refusal(_NAME, fault), size if remote.layers else None
    copy = local_image(remote.pinned_name)
    faults = content_faults(copy) if copy else None
    if faults:
        return Finding(_NAME, "fail", f"{name} cannot run a job.", " ".join(faults)), size
    contents = "Only --probe can see what it holds." if faults is None else "It has Python, boto3 and Open MPI."
    detail = f"It is in {repository.name.repository}, for {pool.node.architecture}. {contents}"
    return Finding(_NAME, "pass", detail), size
