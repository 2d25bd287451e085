"""Builds the project's own image, and pushes it."""

import os
import re
from collections.abc import Iterable

from ..base.terminal import say
from ..contract.job.requirements import USUAL_NAME, read_requirements
from ..contract.storage.key_files import is_key_file
from ..contract.text import some_of
from ..errors import RankyardError
from ..target import Target
from .dockerfile import Stage, shipped_stages
from .engine import LocalImage, docker, docker_with_progress, local_image, require_docker
from .fingerprint import LABEL, copied_files, read_stages, rebuilds_on_every_edit
from .names import ecr_home
from .registry import EcrRepository, Repository, open_repository
from .settings import Project

INDEX_VARIABLE = "PIP_EXTRA_INDEX_URL"
LATER_REQUIREMENTS = "requirements.tx[t]"  # How init's Dockerfile copies a file that may not exist yet.


def next_tag(taken: Iterable[str]) -> str:
    """The tag one past the highest vN, so that a deleted tag's number never comes to mean another image."""
    return f"v{1 + max((int(tag[1:]) for tag in taken if re.fullmatch(r'v[0-9]+', tag)), default=0)}"


def build_image(project: Project, inputs: str, target: Target) -> LocalImage:
    """Build and tag it, labelled with the fingerprint of its inputs. Docker tags nothing when a build fails."""
    stages, settings = read_stages(project), project.settings
    _refuse_key_files(project)
    _refuse_credentials_added_later(project, stages)
    require_docker("Building an image")
    flags = [f"--file={project.dockerfile}", f"--platform={settings.platform}", f"--label={LABEL}={inputs}"]
    if settings.network:
        flags.append(f"--network={settings.network}")
    flags += _index_flags(stages)
    for base in {stage.base for stage in stages if ecr_home(stage.base.partition("/")[0]) and "$" not in stage.base}:
        open_repository(base, target.aws, None).log_in()
    say(f"Building {project.local_name} from {project.dockerfile}")
    built = docker_with_progress("build", "--force-rm", f"--tag={project.local_name}", *flags, str(project.context))
    if not built or not (image := local_image(project.local_name)):
        raise RankyardError(
            f"The build of {project.dockerfile} failed; Docker's reason is above. If a step could not reach the "
            "network, try `rankyard build --network host`."
        )
    if rebuilds_on_every_edit(project):
        say(
            "note: the Dockerfile copies the whole folder before a RUN, so every edit starts a build. "
            "Code travels with the run: copy only what the build needs, such as requirements.txt."
        )
    return image


def _refuse_key_files(project: Project) -> None:
    """Docker reads the context itself, so they cannot be left out for it. It copies a link, and not its target."""
    keys = [path for path in copied_files(project) if not path.is_symlink() and is_key_file(path.absolute())]
    if names := [path.relative_to(project.context).as_posix() for path in keys]:
        raise RankyardError(
            f"{project.dockerfile} would copy key files into the image: {some_of(names)}. List them in .dockerignore. "
            "A step that needs one can read it with `RUN --mount=type=bind`, which keeps it out of the image."
        )


def _refuse_credentials_added_later(project: Project, stages: list[Stage]) -> None:
    """init keeps credentials out of the image only if it has seen them."""
    is_copied = any(LATER_REQUIREMENTS in copy.sources for stage in shipped_stages(stages) for copy in stage.copies)
    if is_copied and USUAL_NAME in read_requirements(project.context, USUAL_NAME).with_credentials:
        raise RankyardError(
            f"{USUAL_NAME} holds credentials, and the Dockerfile would copy it into the image. Remove the steps that "
            f"copy and install it, and put `requirements: {USUAL_NAME}` in the job file."
        )


def _index_flags(stages: list[Stage]) -> list[str]:
    """Hand the build the package index in the environment, unless its credentials would be recorded in the image."""
    index = os.environ.get(INDEX_VARIABLE)
    if not index or not any(INDEX_VARIABLE in stage.arguments for stage in stages):
        return []
    if "@" in index and any(INDEX_VARIABLE in stage.arguments for stage in shipped_stages(stages)):
        raise RankyardError(
            f"${INDEX_VARIABLE} holds credentials, and the Dockerfile's last stage has `ARG {INDEX_VARIABLE}`, so the "
            "image's history would show them. Use it in an earlier stage only, as "
            "`rankyard init --extra-index-url` does."
        )
    return [f"--build-arg={INDEX_VARIABLE}"]  # Docker reads the value itself, which keeps it off the command line.


def push_image(project: Project, image: LocalImage, repository: Repository) -> str:
    """Push it under the project's tag, and return its name pinned by digest."""
    repository.log_in()
    address = repository.name.repository
    say(f"Pushing {project.local_name} to {address}:{project.tag}")
    # The first tag never moves. Without it, pushing the second again would leave a digest that jobs have pinned
    # untagged, for a lifecycle rule to delete.
    for tag in (f"id-{image.id.partition(':')[2][:16]}", project.tag):
        name = f"{address}:{tag}"
        if docker("tag", image.id, name).returncode or not docker_with_progress("push", name):
            way_out = (
                "Check that the repository exists and that you have the stack's imageBuilderPolicyArn"
                if isinstance(repository, EcrRepository)
                else f"Check that you have run `docker login {repository.name.host}`"
            )
            raise RankyardError(
                f"The push of {name} failed; Docker's reason is above. {way_out}. "
                "If the repository's tags are immutable, take a new one with `rankyard push -i`."
            )
    if not (pinned := pinned_names(local_image(image.id), repository)):
        raise RankyardError(f"Docker pushed {address}:{project.tag}, but did not record its digest. Push it again.")
    return pinned[-1]


def pinned_names(image: LocalImage | None, repository: Repository) -> list[str]:
    """The digests under which Docker believes that this repository holds the image."""
    address = repository.name.repository
    spellings = {address, address.removeprefix("docker.io/").removeprefix("library/")}
    parts = [name.partition("@") for name in (image.pinned_names if image else [])]
    return [f"{address}@{digest}" for where, _, digest in parts if where in spellings]
