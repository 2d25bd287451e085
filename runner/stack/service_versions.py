"""Gives a service another model, or the one before: by editing the stack's file, and running `up`."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from ..base.stack_files import ProjectFiles
from ..base.terminal import say
from ..bert.model_files import NOTES_KEY, require_known_head, require_understood, task_of, tokenizer_fingerprint
from ..bert.sentence_files import read_pooling, read_prompts
from ..bert_jobs.models import StoredModel, resolve_model
from ..errors import RankyardError
from ..outputs import ServiceOutputs
from ..service.handle import DeployedService
from ..target import Target
from .changes import Change
from .promotion import promote
from .stack import Stack

Confirm = Callable[[list[Change]], object] | None


def deploy_model(
    stack: Stack,
    model: str,
    *,
    source: Target | None = None,
    service: str | None = None,
    task: str | None = None,
    confirm: Confirm = None,
) -> ServiceOutputs:
    """Copy a model into a stack's bucket, point the stack's file at the copy, and update the stack.

    Args:
        stack: The deployed stack that is to serve it.
        model: A run, a checkpoint, a folder, an s3:// prefix or a name on the hub.
        source: The stack that has the run, with the profile that reads it. Default: `stack`.
        service: Which of the stack's `services`. Default: its only one.
        task: `embed` serves any encoder's vectors. Default: the model's own task.
        confirm: As for `Stack.up`.

    Returns:
        The service's outputs.

    Raises:
        RankyardError: The server could not serve the model, or the update fails. The file is then as it was.
    """
    target = Target(outputs=stack.outputs(), profile=stack.aws_profile())
    deployed = DeployedService.of(target, service)
    if stack.get_config(f"{deployed.outputs.key}.command"):
        raise RankyardError(f"{deployed.outputs.key}.command runs your own program, which takes no model. Remove it.")
    stored = resolve_model(model, source or target)
    _require_servable(stored, model, task)
    other = source.stack_outputs if source else None
    address = promote(stored, deployed.aws, deployed.stack.bucket, f"{other.project}/{other.stack}" if other else None)
    changes = {"model": address, "modelTask": task}
    if task != "embed":
        changes["modelPooling"] = None
    if (task or task_of(stored.read)) != "embed" or any(read_prompts(stored.read)):
        changes |= {"queryPrefix": None, "documentPrefix": None}
    return _up_with(stack, deployed, changes, confirm)


def source_stack(
    stack: Stack, name: str | None, profile: str | None, region: str | None, *, usual: str | None
) -> Target:
    """What --from names. A stack of the same project has its region, and perhaps its profile, in its file."""
    project = ProjectFiles(stack.folder)
    if name:
        profile = profile or project.provider_setting(name, "aws:profile")
        region = region or project.provider_setting(name, "aws:region")
        name = f"{project.name}/{name}" if name in project.stacks() else name
    return Target(stack=name, profile=profile or usual, region=region)


def roll_back(stack: Stack, service_name: str | None, confirm: Confirm) -> ServiceOutputs:
    service = DeployedService.of(Target(outputs=stack.outputs(), profile=stack.aws_profile()), service_name)
    now, before = service.outputs.version, service.outputs.previous_version
    if not (now and before):
        raise RankyardError(
            "The stack knows of no earlier model or image. Name a model with `rankyard service deploy MODEL`."
        )
    model = f"{before.model}@{before.model_revision}" if before.model_revision else before.model
    changes = {"model": model, "modelTask": before.model_task, "modelPooling": before.model_pooling}
    changes |= {"queryPrefix": before.query_prefix, "documentPrefix": before.document_prefix}
    if before.image != now.image:
        changes["pinnedImage"] = before.image
    return _up_with(stack, service, changes, confirm)


def _require_servable(model: StoredModel, name: str, task: str | None) -> None:
    """Refuse a model that the server would."""
    require_understood(model.read)
    if not model.config or not model.has_weights:
        raise RankyardError(f"{name} lacks a config.json or weights. Name a finished run, or a checkpoint.")
    if model.config.get(NOTES_KEY, {}).get("model_def"):
        raise RankyardError(f"{name} is from a model zoo, whose code the server lacks. Serve it with your own image.")
    tokenizer_fingerprint(model.read)
    if (task or task_of(model.read)) == "embed":
        read_pooling(model.read)
    elif task not in (None, task_of(model.read)) and {task, task_of(model.read)} != {"regress", "rerank"}:
        raise RankyardError(f"--task is {task}, but the model's is {task_of(model.read) or 'not named'}. Leave it out.")
    else:
        require_known_head(model.read)


def _up_with(
    stack: Stack, service: DeployedService, changes: Mapping[str, str | None], confirm: Confirm
) -> ServiceOutputs:
    with _restored_on_failure(stack):
        for key, value in changes.items():
            stack.set_config(f"{service.outputs.key}.{key}", value)
        return stack.up(confirm=confirm).all_services[service.name]


@contextlib.contextmanager
def _restored_on_failure(stack: Stack) -> Iterator[None]:
    """ECS goes back to the old tasks when new ones fail, so the file should name those too."""
    before = stack.file.read_bytes()
    try:
        yield
    except BaseException:
        stack.file.write_bytes(before)
        say(f"{stack.file.name} is as it was before this command.")
        raise
