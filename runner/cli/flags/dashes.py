"""Commands that take a program's own command line, after --."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from .help import FlagsInSections

Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The program and its arguments.")]
_Function = TypeVar("_Function", bound=Callable[..., None])


def like(example: str) -> Callable[[_Function], _Function]:
    """For a function that takes a `Command`: what its errors show."""

    def mark(function: _Function) -> _Function:
        vars(function)["example"] = example
        return function

    return mark


class CommandAfterDashes(FlagsInSections):
    """Insists on the --. Without it, a flag of the program's, such as --output, would be taken for one of ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after_dashes = args[args.index("--") + 1 :] if "--" in args else None
        rest = super().parse_args(ctx, args)
        words = list(ctx.params.get("command") or [])
        example = getattr(self.callback, "example", None)
        if not example or ctx.resilient_parsing:  # The shell may be completing a word.
            return rest
        if len(words) > len(after_dashes or []):
            file = "A job file goes after -f, and a command" if "file" in ctx.params else "A command goes"
            ctx.fail(f"{words[0]} is not a flag. {file} after --, like: {example}")
        if len(words) < len(after_dashes or []):
            ctx.fail(f"The run comes first, and a command goes after --, like: {example}")
        if after_dashes == []:
            ctx.fail(f"There is no command after --. Write it like: {example}")
        return rest
