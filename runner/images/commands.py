"""What `rankyard build` and `rankyard push` do. Settings are remembered only once they have worked."""

from ..base.terminal import say
from ..errors import RankyardError
from ..target import Target
from .build import build_image, next_tag, push_image
from .contents import content_faults, require_contents
from .engine import local_image, local_tags, require_docker
from .fingerprint import LABEL, fingerprint
from .registry import Unreadable
from .resolve import project_repository
from .settings import Project


def with_next_tag(project: Project, target: Target) -> Project:
    """The first tag that is free both on this machine and in the registry."""
    taken = [project.tag, *local_tags(project.local_repository)]
    if repository := project_repository(project, target):
        try:
            taken += repository.tags()
        except Unreadable:
            say(f"warning: the tags in {repository.name.repository} cannot be listed, so only local ones count.")
    return project.changed(tag=next_tag(taken))


def build(project: Project, target: Target) -> dict[str, str]:
    image = build_image(project, fingerprint(project), target)
    project.remember()
    for fault in content_faults(image) or []:
        say(f"warning: {project.local_name} cannot run a job. {fault}")
    return {"image": project.local_name, "tag": project.tag, "id": image.id}


def push(project: Project, target: Target, *, may_build: bool, keep_tagged: bool) -> dict[str, str]:
    """With `keep_tagged`, an image that already has the tag is pushed as it is, however old."""
    if not (repository := project_repository(project, target)):
        raise RankyardError(
            "There is no registry to push to. Pass --stack NAME for the stack's, or --registry HOST/PATH."
        )
    require_docker("Pushing an image")
    image, inputs = local_image(project.local_name), fingerprint(project)
    if image is None or image.labels.get(LABEL) != inputs:
        if may_build and not (image and keep_tagged):
            image = build_image(project, inputs, target)
            project.remember()
        elif image:
            say(f"warning: {project.local_name} was not built from the Dockerfile and its files as they are now.")
        else:
            raise RankyardError(
                f"{project.local_name} has not been built. Run `rankyard build`, or leave out --no-build."
            )
    require_contents(project.local_name, image)
    pinned = push_image(project, image, repository)
    if stack := target.stack_outputs:
        project = project.changed(stack=f"{stack.project}/{stack.stack}", region=stack.region)
    project.remember()
    return {"image": pinned, "tag": project.tag, "id": image.id}
