"""From the image that a job names to the one that it runs in, building and pushing only what has changed."""

from ..base.terminal import say
from ..errors import RankyardError
from ..jobs.job import PROJECT_IMAGE, Job
from ..outputs import NodeShape, PoolOutputs
from ..target import Target
from .build import build_image, pinned_names, push_image
from .contents import architecture_fault, require_contents
from .engine import LocalImage, docker_with_progress, local_image, require_docker
from .fingerprint import LABEL, fingerprint
from .registry import Repository, Unreadable, open_repository
from .settings import Project

NOT_PUSHED_YET = "@sha256:(known after the push)"


def image_for_docker(job: Job, target: Target, *, build: bool, dry_run: bool = False) -> str:
    """The name of an image that is now on this machine. A dry run neither builds nor pulls it."""
    require_docker("The docker backend")
    name = job.image
    if name is None and (stack := target.stack_outputs):
        name = stack.pools[stack.pool_name(job.pool)].image
    if name is not None and name != PROJECT_IMAGE:
        if image := local_image(name) or (None if dry_run else _pull(name, target)):
            require_contents(name, image)
        return name
    project = Project.holding(job.source)
    if name is None and not project.dockerfile.exists():
        raise RankyardError(
            f"The docker backend needs an image, but the job names none and {project.folder} has no Dockerfile. "
            "Pass --image, or --stack for its pool's image, or write a Dockerfile with `rankyard init`."
        )
    image = local_image(project.local_name)
    inputs = fingerprint(project, job.command)
    if build and not _is_current(image, inputs):
        if dry_run:
            say(f"A real run would first build {project.local_name}.")
            return project.local_name
        image = build_image(project, inputs, target)
    if image is None:
        raise RankyardError(f"{project.local_name} has not been built. Run `rankyard build`, or leave out --no-build.")
    _warn_if_stale(project.local_name, image.labels, inputs)
    require_contents(project.local_name, image)
    return project.local_name


def image_for_batch(job: Job, target: Target, pool: PoolOutputs, *, build: bool, push: bool, dry_run: bool) -> str:
    """The job's image, pinned by digest. A dry run that would have to push gets a stand-in for the digest."""
    assert job.image is not None
    if job.image == PROJECT_IMAGE:
        return _own_image(job, target, pool.node, build=build, push=push, dry_run=dry_run)
    repository = open_repository(job.image, target.aws, target.stack_outputs)
    try:
        return _pin(repository, repository.name.version, pool.node)[0]
    except Unreadable as error:
        if not repository.name.digest:
            raise
        say(f"warning: the image was not checked. {error}")  # The nodes may reach what this machine cannot.
        return job.image


def project_repository(project: Project, target: Target) -> Repository | None:
    """Where the project's image is pushed: the remembered registry, else the stack's."""
    stack = target.stack_outputs
    address = project.settings.registry or (stack.registry if stack else None)
    return open_repository(address, target.aws, stack) if address else None


def pushed_name(image: LocalImage, repository: Repository) -> str | None:
    """The pinned name of an image that was pushed, and is still there."""
    names = pinned_names(image, repository)
    return next((name for name in names if repository.manifest(name.partition("@")[2])), None)


def _own_image(job: Job, target: Target, node: NodeShape, *, build: bool, push: bool, dry_run: bool) -> str:
    project = Project.holding(job.source)
    repository = project_repository(project, target)
    assert repository is not None
    inputs, image = fingerprint(project, job.command), local_image(project.local_name)
    not_known_yet = repository.name.repository + NOT_PUSHED_YET

    if build and not _is_current(image, inputs):
        # A teammate, or this user on another machine, may have pushed the very same thing.
        shared = repository.image(project.tag, node.architecture)
        if shared and shared.labels.get(LABEL) == inputs:
            return _pin(repository, shared.pinned_name.partition("@")[2], node)[0]
        _require_architecture(project.local_name, [project.settings.platform.removeprefix("linux/")], node)
        if not dry_run:
            image = build_image(project, inputs, target)
        else:
            say(f"A real run would first build {'and push ' if push else ''}{project.local_name}.")
            if push:
                return not_known_yet

    pinned = pushed_name(image, repository) if image else None
    if image and (pinned or push):
        _warn_if_stale(project.local_name, image.labels, inputs)
        _require_architecture(project.local_name, [image.architecture], node)
        require_contents(project.local_name, image)
        if pinned:
            return pinned
        if dry_run:
            say(f"A real run would first push {project.local_name}.")
            return not_known_yet
        # Reading it back shows that the nodes can: a private registry outside ECR takes the push, then refuses them.
        return _pin(repository, push_image(project, image, repository).partition("@")[2], node)[0]

    way_out = f"Run `rankyard push`, or leave out {'--no-push' if image or build else '--no-build'}."
    pinned, labels = _pin(repository, project.tag, node, way_out)
    _warn_if_stale(pinned, labels, inputs)
    return pinned


def _pin(
    repository: Repository, version: str, node: NodeShape, way_out: str = "Check its name and tag, or push it."
) -> tuple[str, dict[str, str]]:
    """The pinned name and the labels of an image in a registry, once it is known to suit the node."""
    name = f"{repository.name.repository}{'@' if version.startswith('sha256:') else ':'}{version}"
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


def _require_architecture(name: str, architectures: list[str], node: NodeShape) -> None:
    if fault := architecture_fault(name, architectures, node):
        raise RankyardError(fault)
