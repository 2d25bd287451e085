"""rankyard shell."""

from typing import Annotated

import typer

from ...errors import RankyardError
from ..flags import options
from ..flags.dashes import Command, like

_EXAMPLE = "rankyard shell last --node 1 -- nvidia-smi"


@like(_EXAMPLE)
def shell(
    *,
    name: options.RunName,
    command: Command = None,
    node: Annotated[int, typer.Option("--node", help="The node, from 0.")] = 0,
    force: options.Force = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Open a shell on a node of a running job. It has a rank's environment, and may run just one command."""
    import json

    from ...base.terminal import say
    from ...contract.run.shells import NO_SHELL_EXIT_CODE
    from ...runs.find import open_run

    if as_json and not command:
        raise RankyardError(f"--json prints a command's output and exit code, so it needs one, like: {_EXAMPLE}")
    run = open_run(name, where.target())
    ended = run.shell(command, node, capture=as_json, force=force)
    if as_json:
        print(json.dumps({"id": run.id, "node": node} | vars(ended), indent=2))
    if ended.exit_code is None:
        say(f"The node did not say how that ended, so the exit code is {NO_SHELL_EXIT_CODE}.")
    raise typer.Exit(NO_SHELL_EXIT_CODE if ended.exit_code is None else ended.exit_code)
