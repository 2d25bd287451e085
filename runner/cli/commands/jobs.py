"""rankyard jobs and delete."""

import json
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..flags import options

if TYPE_CHECKING:
    from ...runs.survey import Survey, Total


def jobs(
    *,
    limit: Annotated[int, typer.Option("--limit", min=1, help="How many of the newest to list.")] = 20,
    name: Annotated[str | None, typer.Option(help="Only runs whose id, or whose sweep's id, starts so.")] = None,
    state: Annotated[str | None, typer.Option(help="Only runs in these states, like queued,running.")] = None,
    by: Annotated[str | None, typer.Option(metavar="PERSON", help="Only this person's runs, or `me`.")] = None,
    since: Annotated[str | None, typer.Option(metavar="AGE", help="Only runs that are newer, like 7d.")] = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Only runs that are older.")] = None,
    totals: Annotated[bool, typer.Option("--totals", help="Print only the totals, by person and by pool.")] = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """List runs, with their metrics and costs. They are those that you started here, or everyone's on a stack."""
    from ...base.terminal import printable, say
    from ...runs.survey import survey_runs

    survey = survey_runs(
        where.target(),
        0 if totals else limit,
        name=name,
        states=[each.strip() for each in state.split(",")] if state else (),
        by=by,
        since=options.seconds_in("--since", since),
        older_than=options.seconds_in("--older-than", older_than),
    )
    if as_json:
        print(json.dumps(_totals_as_json(survey) if totals else _runs_as_json(survey), indent=2))
    elif not survey.total.runs:
        say("No run matches." if name or state or by or since or older_than else "There are no runs yet.")
    elif totals:
        print(printable("\n".join(_totals(survey))))
    else:
        print(printable("\n".join(_rows(survey))))
        if len(survey.runs) < survey.total.runs:
            say(f"These are the newest {len(survey.runs):,} of {survey.total.runs:,}. For more, raise --limit.")
        if survey.total.cost or survey.total.unpriced:  # On stderr, so that stdout stays one line a run.
            say("\n".join(["", *_totals(survey)]))


def _rows(survey: "Survey") -> list[str]:
    from ...runs.survey import place_of, short_name
    from ..output.tables import show_dollars, table

    last = "WARNINGS" if any(run.warnings for run in survey.runs) else ""
    rows = [("RUN", "STATE", "WHERE", "NODES", "STARTED", "METRIC", "COST", "BY", last)]
    for run in survey.runs:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created))
        metric, cost = str(run.metric or "-"), show_dollars(run.cost) if run.stack else "-"
        by, warnings = short_name(run.submitter), str(run.warnings or "")
        rows.append((run.id, run.state, place_of(run), run.nodes, started, metric, cost, by, warnings))
    return table(rows)


def _totals(survey: "Survey") -> list[str]:
    from ..output.tables import show_dollars, table

    def row(name: str, total: "Total") -> tuple[str, str, str]:
        unknown = f", and {total.unpriced:,} at an unknown price" if total.unpriced else ""
        return name, f"{total.runs:,}", show_dollars(total.cost) + unknown

    rows = []
    for title, totals in (("BY", survey.by_person), ("WHERE", survey.by_pool)):
        rows += [(title, "RUNS", "COST"), *(row(name, total) for name, total in totals.items()), ("", "", "")]
    return table([*rows, row("In all", survey.total)])


def _totals_as_json(survey: "Survey") -> dict[str, object]:
    groups = {"by_person": survey.by_person, "by_pool": survey.by_pool}
    named = {key: {name: asdict(total) for name, total in totals.items()} for key, totals in groups.items()}
    return {"total": asdict(survey.total), **named}


def _runs_as_json(survey: "Survey") -> list[dict[str, object]]:
    from ...contract.control.run_index import RunSummary
    from ...contract.system.threads import in_parallel
    from ..output.run_view import RunView

    def in_full(listed: RunSummary) -> dict[str, object]:
        run = survey.open(listed.id)
        return RunView(run).as_dict(run.status(explain=False)) | {
            "name": listed.name,
            "metric": asdict(listed)["metric"],
        }

    return in_parallel(in_full, survey.runs)


def delete(
    *,
    name: options.RunName,
    only_checkpoints: Annotated[
        bool, typer.Option("--only-checkpoints", help="Keep its last weights, and all its other files.")
    ] = False,
    yes: options.Yes = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is another person's, a sweep's winner or a kept run's input.")
    ] = False,
    where: options.StackFlags,
    as_json: options.Json = False,
) -> None:
    """Delete a finished run, or a sweep with all its trials. It asks first."""
    from ...base.terminal import say
    from ...contract.text import show_bytes
    from ...runs.deletion import Deletion, delete_run
    from ...runs.find import open_run_or_sweep
    from ..output.asking import ask

    run = open_run_or_sweep(name, where.target())

    def described(deletion: Deletion) -> str:
        whole = (
            f"run {run.id}" if deletion.runs == [run.id] else f"sweep {run.id} and its {len(deletion.runs)} trial(s)"
        )
        what = f"checkpoints of {whole}" if only_checkpoints else whole
        return f"{what}: {deletion.files:,} file(s), {show_bytes(deletion.size)}, in {run.location}"

    def confirm(deletion: Deletion) -> None:
        if deletion.unrecorded:
            say(
                "\n  ".join([f"{run.id} left no record of its own files, so these may be yours:", *deletion.unrecorded])
            )
        ask(f"rankyard cannot undo this. Delete {described(deletion)}?")

    deletion = delete_run(run, only_checkpoints=only_checkpoints, force=force, confirm=None if yes else confirm)
    had_none = only_checkpoints and not deletion.files
    say(f"{run.id} has no checkpoints to spare." if had_none else f"Deleted {described(deletion)}.")
    if as_json:
        print(json.dumps({"id": run.id} | asdict(deletion), indent=2))
