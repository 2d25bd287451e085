"""The rankyard command."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .commands import (
    check,
    export,
    images,
    init,
    jobs,
    kernels,
    report,
    rerun,
    run,
    runs,
    serve,
    service,
    shell,
    stack,
    status,
    training,
)
from .flags.groups import add_command, command_group
from .flags.help import write_flags

# A function is a command. A module is a group of commands, under the module's name.
_SECTIONS: dict[str, tuple[Any, ...]] = {
    "Start a run": (training.train, run.run, init.init),
    "Follow a run": (jobs.jobs, status.status, runs.logs, runs.wait, report.report, runs.download, runs.cancel),
    "Use a model": (training.evaluate, training.predict, training.mine, export.export, serve.serve),
    "Run on AWS": (stack, check.check, service),
    "Do more with a run": (rerun.rerun, runs.resize, shell.shell, jobs.delete),
    "Get data, images and GPUs ready": (training.prepare, images.build, images.push, kernels.kernels),
}


def _name(entry: Any) -> str:
    return str(entry.__name__).rpartition(".")[2]


def _summary(entry: Any) -> str:
    return str(entry.__doc__).partition("\n")[0].partition(". ")[0].rstrip(".") + "."


@cache
def _built(entry: Any) -> Any:
    if not callable(entry):
        return typer.main.get_group(command_group(_name(entry), _summary(entry), *entry.COMMANDS))
    alone = typer.Typer(rich_markup_mode=None, add_completion=False)
    add_command(alone, entry)
    return typer.main.get_command(alone)


class _Commands(Mapping[str, Any]):
    """Builds a command only when it is asked for, which keeps --help and every other command quick."""

    def __init__(self) -> None:
        self._entries = {_name(entry): entry for entries in _SECTIONS.values() for entry in entries}

    def __getitem__(self, name: str) -> Any:
        return _built(self._entries[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        vars(self)["commands"] = _Commands()

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, entries in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{_name(entry):<8}", _summary(entry)) for entry in entries])
        write_flags(self, {}, ctx, formatter)


# Plain help keeps rich out of start-up.
app = typer.Typer(cls=_Root, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rankyard {version('rankyard')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train BERT, or run any MPI or PyTorch program, on this machine or on AWS.

    \b
    rankyard train --task classify --data reviews.csv    # here
    rankyard stack init && rankyard stack up dev         # capacity on AWS
    rankyard run --stack dev --nodes 2 -- python3 my.py  # there
    """


def main() -> None:
    # Imports and boto3's models are many objects and no garbage. Collecting them takes a third of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A rank may print what the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rankyard")
    except Exception as error:
        from ..base.messages import message_for

        if (message := message_for(error)) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
