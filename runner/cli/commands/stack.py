"""Create, change and destroy the infrastructure on AWS."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..flags.options import Json, Profile, Yes
from ..output.asking import ask

if TYPE_CHECKING:
    from ...outputs import StackOutputs
    from ...stack import Change, Kept, Stack

_MOST_LISTED = 30
_TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"

StackName = Annotated[str, typer.Argument(metavar="NAME", help="The stack: NAME or PROJECT/NAME.")]
Folder = Annotated[
    Path | None,
    typer.Option("--dir", help="The Pulumi project. Default: the nearest Pulumi.yaml, else rankyard's clone."),
]
Force = Annotated[bool, typer.Option("--force", help="Go on even if that kills jobs.")]


def init(
    folder: Annotated[Path, typer.Option("--dir", help="Where to write the project.")] = Path(),
    name: Annotated[str | None, typer.Option("--name", help="The project's name. Default: the folder's.")] = None,
    region: Annotated[
        str | None,
        typer.Option("--region", help="The stacks' region. Default: as for the aws command, else us-east-1."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files.")] = False,
    update: Annotated[
        bool, typer.Option("--update", help="Renew the project's program, requirements and schema instead.")
    ] = False,
) -> None:
    """Write a Pulumi project with the stacks dev and prod."""
    from ...base.aws import Aws
    from ...base.terminal import printable, say
    from ...stack import init_project, update_project

    if update:
        for path in update_project(folder):
            print(printable(str(path)))
            if path.suffix == ".new":
                say(f"You have edited __main__.py, so it is unchanged. Take over what is new from {path.name}.")
        return
    for path in init_project(folder, name=name, region=region or Aws().region, force=force):
        print(printable(str(path)))
    say("Next, in that folder: look over Pulumi.dev.yaml, then run `rankyard stack up dev`.")


def create(
    name: StackName,
    like: Annotated[str | None, typer.Option(metavar="STACK", help="The stack whose settings it extends.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting, as for `config`. Repeatable.")
    ] = None,
    region: Annotated[str | None, typer.Option(help="Default: that of --like, else as for the aws command.")] = None,
    folder: Folder = None,
) -> None:
    """Write the file of a new stack."""
    from ...base.terminal import printable, say
    from ...errors import RankyardError
    from ...stack import Stack
    from ...stack.config_file import typed

    if faulty := [each for each in settings or [] if "=" not in each]:
        raise RankyardError(f"--set is {faulty[0]}, which has no value. Write it like pools.gpu.maxNodes=4.")
    values = {key: typed(text) for key, _, text in (each.partition("=") for each in settings or [])}
    print(printable(str(Stack.create(name, like=like, settings=values, region=region, folder=folder).file)))
    say(f"Next: rankyard stack up {name}")


def config(
    name: StackName,
    key: Annotated[str | None, typer.Argument(help="Like pools.gpu.maxNodes. Default: all settings.")] = None,
    value: Annotated[str | None, typer.Argument(help="Text, or JSON for a map or a list. null unsets it.")] = None,
    folder: Folder = None,
) -> None:
    """Print a stack's settings, with those that it inherits, or set one."""
    import json

    from ...base.terminal import printable
    from ...errors import RankyardError
    from ...stack import Stack
    from ...stack.config_file import typed

    stack = Stack(name, folder)
    if key and value is not None:
        stack.set_config(key, typed(value))
    elif (found := stack.get_config(key)) is None:
        raise RankyardError(f"Stack {name} does not set {key}.")
    else:
        print(printable(found if isinstance(found, str) else json.dumps(found, indent=2, ensure_ascii=False)))


def list_(folder: Folder = None, as_json: Json = False) -> None:
    """List the project's stacks."""
    import json

    from ...base.terminal import printable
    from ...stack import list_stacks

    stacks = list_stacks(folder)
    if as_json:
        rows = [
            {"name": s.name, "resources": s.resources, "updated": s.updated and s.updated.isoformat()} for s in stacks
        ]
        print(json.dumps(rows, indent=2))
        return
    for stack in stacks:
        updated = f", updated {stack.updated:%Y-%m-%d %H:%M} UTC" if stack.updated else ""
        state = f"{stack.resources} resources{updated}" if stack.resources else "not deployed"
        print(printable(f"{stack.name:<16} {state}"))


def preview(name: StackName, folder: Folder = None, profile: Profile = None, as_json: Json = False) -> None:
    """Show what `up` would change, and what the stack then costs when idle."""
    import dataclasses
    import json

    from ...base.terminal import say
    from ...stack.idle_cost import cost_lines

    stack = open_stack(name, folder, profile)
    changes = stack.preview()
    print(json.dumps([dataclasses.asdict(change) for change in changes], indent=2) if as_json else _listed(changes))
    say("\n".join(cost_lines(stack.idle_cost())))


def refresh(
    name: StackName,
    check: Annotated[bool, typer.Option("--check", help="Only look, and exit with 1 if anything has drifted.")] = False,
    folder: Folder = None,
    profile: Profile = None,
    as_json: Json = False,
) -> None:
    """Read the stack's resources from AWS again, and say what was changed outside Pulumi."""
    import dataclasses
    import json

    from ...base.terminal import printable, say
    from ...stack.state import DATA_KINDS

    drifted = open_stack(name, folder, profile).refresh(check=check)
    words = {"update": "changed", "delete": "deleted"}
    lines = [words[each.operation] + str(each).removeprefix(f"{each.operation:<6}") for each in drifted]
    text = printable("\n".join(lines)) or "Nothing has drifted."
    print(json.dumps([dataclasses.asdict(each) for each in drifted], indent=2) if as_json else text)
    if lost := [each.resource for each in drifted if each.operation == "delete" and each.kind in DATA_KINDS]:
        say(f"What was stored in {', '.join(lost)} is gone, and no `up` brings it back.")
    elif drifted:
        say(f"{'A refresh without --check, and then ' if check else ''}`rankyard stack up {name}` puts that back.")
    if drifted and check:
        raise typer.Exit(1)


def up(
    name: StackName,
    folder: Folder = None,
    profile: Profile = None,
    yes: Yes = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Create or update a stack."""
    from ...base.terminal import say

    stack = open_stack(name, folder, profile)
    deployed = stack.up(force=force, confirm=confirming(stack, yes))
    print(deployed.model_dump_json(indent=2, exclude_none=True) if as_json else _summary(stack.changed))
    for service, each in deployed.all_services.items():
        if each.url:
            say(f"{service} answers at {each.url}")
    say(f"Submit with --stack {deployed.project}/{deployed.stack} in {deployed.region}.")


def outputs(
    name: StackName,
    folder: Folder = None,
    profile: Profile = None,
    region: Annotated[str | None, typer.Option(help="The AWS region. Default: as for the aws command.")] = None,
    as_json: Json = False,
) -> None:
    """Print a stack's outputs. With --json, they make a file for --outputs."""
    from ...base.terminal import say
    from ...errors import RankyardError
    from ...target import Target

    deployed: StackOutputs | None
    try:
        deployed = open_stack(name, folder, profile).outputs()
    except RankyardError as error:
        if name.count("/") != 1:
            raise
        # Pulumi goes first, since to it the same form is ORGANIZATION/NAME.
        say(f"Looking for {name} in AWS, as --stack does, since Pulumi does not have it here. ({error})")
        deployed = Target(stack=name, profile=profile, region=region).stack_outputs
    assert deployed
    _show(deployed, as_json)


def destroy(
    name: StackName,
    folder: Folder = None,
    profile: Profile = None,
    yes: Yes = False,
    force: Force = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove its state and its file too.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a stack's resources. Its runs and images are kept, unless deleteData is true."""
    import dataclasses
    import json

    def confirm(kept: "list[Kept]") -> None:
        data = ", ".join(f"the {store}" for store in kept) or "no runs, images or other data of its own"
        ask(f"Destroy {name}? This deletes its log group{' and its file' if remove else ''}, and keeps {data}.")

    kept = open_stack(name, folder, profile).destroy(remove=remove, force=force, confirm=None if yes else confirm)
    if as_json:
        print(json.dumps({"kept": [dataclasses.asdict(store) for store in kept]}, indent=2))
    elif kept:
        for store in kept:
            print(f"Kept the {store}.")
        print("What is stored there is still billed.")
    else:
        print("Nothing that it made was kept.")


def prove(
    gpu: Annotated[bool, typer.Option("--gpu", help="Use two g4dn.xlarge, instead of two m6i.large.")] = False,
    folder: Annotated[Path, typer.Option("--dir", help="A new folder for its project and its report.")] = Path(
        "rankyard-proof"
    ),
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A YAML file of more stack keys, such as your own network.")
    ] = None,
    model: Annotated[str, typer.Option(help="The model to train: a hub name or a folder.")] = _TINY_MODEL,
    region: Annotated[str | None, typer.Option(help="The AWS region. Default: as for the aws command.")] = None,
    profile: Profile = None,
    yes: Yes = False,
) -> None:
    """Prove a new account for a few dollars: deploy, probe, train, fetch and destroy."""
    from ...base.aws import Aws
    from ...base.terminal import printable, say
    from ...stack import prove as proving

    def confirm(cost: str) -> None:
        say(cost)
        if not yes:
            ask("Go on?")

    has_passed = proving.prove(folder, Aws(profile, region), gpu=gpu, model=model, settings=settings, confirm=confirm)
    print(printable(str(folder / proving.REPORT)))
    raise typer.Exit(0 if has_passed else 1)


def open_stack(name: str, folder: Path | None, profile: str | None) -> "Stack":
    from ...base.terminal import say
    from ...stack import Stack

    stack = Stack(name, folder, profile=profile, progress=say)
    say(f"Stack {name} of {stack.folder}")
    return stack


def confirming(stack: "Stack", yes: bool) -> "Callable[[list[Change]], None] | None":
    from ...base.terminal import say
    from ...stack.idle_cost import cost_lines

    def confirm(changes: "list[Change]") -> None:
        say(_listed(changes))
        if changes:
            say("\n".join(cost_lines(stack.idle_cost())))
            ask(f"Make these changes to {stack.name}?")

    return None if yes else confirm


def _listed(changes: "list[Change]") -> str:
    from ...base.terminal import printable

    return printable("\n".join(map(str, changes))) or "No changes."


def _summary(changes: "list[Change]") -> str:
    """A first deploy makes too many to list."""
    from collections import Counter

    counts = ", ".join(f"{operation} {count}" for operation, count in Counter(c.operation for c in changes).items())
    listed = f"{_listed(changes)}\n" if len(changes) <= _MOST_LISTED else ""
    return f"{listed}Done: {counts}." if changes else "Nothing changed."


def _show(deployed: "StackOutputs", as_json: bool) -> None:
    import yaml

    if as_json:
        print(deployed.model_dump_json(indent=2, exclude_none=True))
    else:
        print(yaml.safe_dump(deployed.model_dump(exclude_none=True), sort_keys=False, width=200), end="")


COMMANDS = (init, create, config, list_, preview, up, refresh, outputs, destroy, prove)
