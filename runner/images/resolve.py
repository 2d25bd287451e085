"""From the image that a job names to the one that it runs in.

Planning only looks. Providing then builds, pushes or pulls what the plan found to be missing or out of date.
"""

import re
from dataclasses import dataclass, field

from ..base.terminal import say
from ..contract.job.requirements import USUAL_NAME
from ..contract.storage.files import read_text
from ..errors import RankyardError
from ..jobs.job import PROJECT_IMAGE, Job
from ..outputs import NodeShape
from ..target import Target
from .build import build_image, pinned_names, push_image
from .contents import architecture_fault, require_contents
from .engine import LocalImage, docker_with_progress, local_image, require_docker
from .fingerprint import LABEL, fingerprint
from .registry import Repository, Unreadable, open_repository
from .settings import Project

NOT_PUSHED_YET = "@sha256:(known after the push)"
_INSTALLS = re.compile(r"(?m)^[^#\n]*requirements")
_NOT_A_COMMENT = re.compile(rb"(?m)^\s*[^#\s]")


@dataclass(frozen=True)
class PlannedImage:
    name: str
    notices: list[str] = field(default_factory=list)  # What has yet to be done to it.


def plan_for_docker(job: Job, target: Target, *, build: bool) -> PlannedImage:
    """The image that the docker backend would use. Nothing is built or pulled."""
    require_docker("The docker backend")
    if name := _ready_image(job, target):
        if (image := local_image(name)) is None:
            return PlannedImage(name, [f"The image {name} is to be pulled first."])
        require_contents(name, image)
        return PlannedImage(name)
    project = Project.holding(job.source)
    if job.image is None and not project.dockerfile.exists():
        raise RankyardError(
            f"The docker backend needs an image, but the job names none and {project.folder} has no Dockerfile. "
            "Pass --image, or --stack for its pool's image, or write a Dockerfile with `rankyard init`."
        )
    name = project.local_name
    image, inputs = local_image(name), fingerprint(project, job.command)
    if build and not _is_current(image, inputs):
        return PlannedImage(name, [f"The image {name} is to be built first."])
    if image is None:
        raise RankyardError(f"{name} has not been built. Run `rankyard build`, or leave out --no-build.")
    _warn_if_stale(name, image.labels, inputs)
    require_contents(name, image)
    return PlannedImage(name)


def provide_for_docker(job: Job, target: Target, *, build: bool) -> None:
    """Pull or build the image that `plan_for_docker` named, unless this machine has it."""
    if name := _ready_image(job, target):
        require_contents(name, local_image(name) or _pull(name, target))
        return
    project = Project.holding(job.source)
    inputs = fingerprint(project, job.command)
    if build and not _is_current(local_image(project.local_name), inputs):
        require_contents(project.local_name, build_image(project, inputs, target))


def _ready_image(job: Job, target: Target) -> str | None:
    """The image that the job names, or else its pool's. None stands for the project's own."""
    if job.image is None and (stack := target.stack_outputs):
        return stack.pools[stack.pool_name(job.pool)].image
    return None if job.image == PROJECT_IMAGE else job.image


def uninstalled_requirements(job: Job, target: Target) -> list[str]:
    """A notice, if nothing installs the source's requirements.txt. An image that the job names may well have them."""
    if job.requirements or not job.source or not (job.source / USUAL_NAME).is_file():
        return []
    if name := _ready_image(job, target):
        is_installed = name == job.image
    else:
        dockerfile = Project.holding(job.source).dockerfile
        is_installed = not dockerfile.is_file() or _INSTALLS.search(read_text(dockerfile)) is not None
    if is_installed or not _NOT_A_COMMENT.search((job.source / USUAL_NAME).read_bytes()):
        return []
    return [f"Nothing installs the source's {USUAL_NAME}. If the job needs it, add `requirements: {USUAL_NAME}`."]


def plan_for_batch(job: Job, target: Target, node: NodeShape, *, build: bool, push: bool) -> PlannedImage:
    """The job's image, pinned by digest. If it has yet to be built or pushed, its name ends with NOT_PUSHED_YET."""
    assert job.image is not None
    if job.image == PROJECT_IMAGE:
        return _plan_own_image(job, target, node, build=build, push=push)
    repository = open_repository(job.image, target.aws, target.stack_outputs)
    try:
        return PlannedImage(_pin(repository, repository.name.version, node)[0])
    except Unreadable as error:
        if not repository.name.digest:
            raise
        say(f"warning: the image was not checked. {error}")  # The nodes may reach what this machine cannot.
        return PlannedImage(job.image)


def _plan_own_image(job: Job, target: Target, node: NodeShape, *, build: bool, push: bool) -> PlannedImage:
    project = Project.holding(job.source)
    repository = project_repository(project, target)
    assert repository is not None
    name, not_pushed_yet = project.local_name, repository.name.repository + NOT_PUSHED_YET
    image, inputs = local_image(name), fingerprint(project, job.command)

    if build and not _is_current(image, inputs):
        # A teammate, or this user on another machine, may have pushed the very same thing.
        shared = repository.image(project.tag, node.architecture)
        if shared and shared.labels.get(LABEL) == inputs:
            return PlannedImage(_pin(repository, shared.pinned_name.partition("@")[2], node)[0])
        _require_architecture(name, [project.settings.platform.removeprefix("linux/")], node)
        steps = "built and pushed" if push else "built"
        return PlannedImage(not_pushed_yet, [f"The image {name} is to be {steps} first."])

    pinned = pushed_name(image, repository) if image else None
    if image and (pinned or push):
        _warn_if_stale(name, image.labels, inputs)
        _require_runnable(name, image, node)
        if pinned:
            return PlannedImage(pinned)
        return PlannedImage(not_pushed_yet, [f"The image {name} is to be pushed first."])
    return PlannedImage(_last_pushed(project, repository, node, inputs, "--no-push" if image else "--no-build"))


def provide_for_batch(job: Job, target: Target, node: NodeShape, *, build: bool, push: bool) -> str:
    """Build and push the project's image, which `plan_for_batch` found wanting. Returns its name, pinned by digest."""
    project = Project.holding(job.source)
    repository = project_repository(project, target)
    assert repository is not None
    image, inputs = local_image(project.local_name), fingerprint(project, job.command)
    if image is None or (build and not _is_current(image, inputs)):
        image = build_image(project, inputs, target)
    pinned = pushed_name(image, repository)
    if not pinned and not push:
        return _last_pushed(project, repository, node, inputs, "--no-push")
    _require_runnable(project.local_name, image, node)
    if pinned:
        return pinned
    # Reading it back shows that the nodes can: a private registry outside ECR takes the push, then refuses them.
    return _pin(repository, push_image(project, image, repository).partition("@")[2], node)[0]


def _last_pushed(project: Project, repository: Repository, node: NodeShape, inputs: str, flag: str) -> str:
    """The image under the project's tag in the registry. `flag` is what forbade making a new one."""
    pinned, labels = _pin(repository, project.tag, node, f"Run `rankyard push`, or leave out {flag}.")
    _warn_if_stale(pinned, labels, inputs)
    return pinned


def project_repository(project: Project, target: Target) -> Repository | None:
    """Where the project's image is pushed: the remembered registry, else the stack's."""
    stack = target.stack_outputs
    address = project.settings.registry or (stack.registry if stack else None)
    return open_repository(address, target.aws, stack) if address else None


def pushed_name(image: LocalImage, repository: Repository) -> str | None:
    """The pinned name of an image that was pushed, and is still there."""
    names = pinned_names(image, repository)
    return next((name for name in names if repository.manifest(name.partition("@")[2])), None)


def _pin(
    repository: Repository, version: str, node: NodeShape, way_out: str = "Check its name and tag, or push it."
) -> tuple[str, dict[str, str]]:
    """The pinned name and the labels of an image in a registry, once it is known to suit the node."""
    separator = "@" if version.startswith("sha256:") else ":"
    name = repository.name.repository + separator + version
    if not (remote := repository.image(version, node.architecture)):
        raise RankyardError(f"The image {name} is not in its registry. {way_out}")
    _require_architecture(name, remote.architectures, node)
    # Its contents can be known without a download only when Docker holds a copy.
    if (copy := local_image(remote.pinned_name)) and copy.architecture == node.architecture:
        require_contents(name, copy)
    return remote.pinned_name, remote.labels


def _pull(name: str, target: Target) -> LocalImage:
    open_repository(name, target.aws, target.stack_outputs).log_in()
    say(f"Pulling {name}")
    if not docker_with_progress("pull", name) or not (image := local_image(name)):
        raise RankyardError(f"The image {name} could not be pulled; Docker's reason is above. Check its name and tag.")
    return image


def _is_current(image: LocalImage | None, inputs: str) -> bool:
    return image is not None and image.labels.get(LABEL) == inputs


def _warn_if_stale(name: str, labels: dict[str, str], inputs: str) -> None:
    if labels.get(LABEL) != inputs:
        say(f"warning: {name} was not built from the Dockerfile and its files as they are now.")


def _require_runnable(name: str, image: LocalImage, node: NodeShape) -> None:
    _require_architecture(name, [image.architecture], node)
    require_contents(name, image)


def _require_architecture(name: str, architectures: list[str], node: NodeShape) -> None:
    if fault := architecture_fault(name, architectures, node):
        raise RankyardError(fault)
