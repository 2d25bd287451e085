"""Plans a sweep and submits it. Each trial goes the way of any other run."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backends import backend_named
from ..backends.plan import Plan
from ..backends.submission import OwnSweep, Submission
from ..base.clock import time_at
from ..base.memo import remembering
from ..base.terminal import say
from ..contract.control.sweeps import SweepRecord, TrialEntry, show_values
from ..contract.job.timeouts import SAVING_SECONDS
from ..contract.metrics.score import Ranking
from ..contract.records import as_values
from ..contract.run.layout import require_free
from ..contract.run.record import new_run_id
from ..contract.storage.stores import open_store
from ..controller.sweeps import INTERRUPTED
from ..errors import RankyardError
from ..jobs.job import BuiltInJob, Job
from ..launch import make_plan, resolve, send
from ..runs.remembered import remember
from ..runs.run import Run
from ..runs.sweep import Sweep
from ..target import Target
from .ranking import ranking_for
from .search import Range, Space, combinations


@dataclass(frozen=True)
class SweepPlan:
    """What a sweep would start.

    Attributes:
        record: What would be stored about the sweep: its id, its trials' values and its limits.
        location: Its folder: a path, or an s3:// address.
        trials: The plan of each trial.
        notices: Sentences for the user, about what was guessed or drawn.
        submissions: For rankyard's own use.
    """

    record: SweepRecord
    location: str
    trials: list[Plan]
    notices: list[str]
    submissions: list[Submission]

    def summary(self) -> str:
        """Return a few lines for a person: the trials, their hourly cost and the limits."""
        record = self.record
        ranked = f", ranked by {record.rank_by}" if record.rank_by else ""
        budget = f" Together they cost at most ${record.max_cost:.2f}." if record.max_cost else ""
        lines = [f"Sweep {record.id}: {len(record.trials)} trial(s), {record.at_once} at a time{ranked}.{budget}"]
        lines += [f"  {number}: {show_values(trial.values)}" for number, trial in enumerate(record.trials, 1)]
        of_trials = (line for plan in self.trials for line in plan.summary("Each trial").splitlines())
        return "\n".join([*lines, *dict.fromkeys(of_trials), *self.notices])

    def to_dict(self) -> dict[str, Any]:
        """Return the plan as `--dry-run` prints it, ready for `json.dumps`."""
        trials = [plan.to_dict() for plan in self.trials]
        return {"sweep": as_values(self.record), "trials": trials, "notices": self.notices}


def resolve_sweep(
    job: Job | Callable[..., Job],
    values: Space,
    target: Target,
    *,
    trials: int | None = None,
    seed: int = 0,
    rank_by: str | None = None,
    at_once: int | None = None,
    output: Path | str | None = None,
    **launching: Any,
) -> SweepPlan:
    """`launching` are further arguments of `resolve`."""
    backend, asked = backend_named(target.backend), Ranking.parse(rank_by) if rank_by else None
    if at_once is not None and at_once < 1:
        raise RankyardError(f"--trials-at-once is {at_once}, but it must be 1 or more.")
    chosen = combinations(values, trials, seed)
    with remembering():
        jobs = [_job_with(job, each) for each in chosen]
        first = jobs[0]
        sweep_id = new_run_id(f"{first.name[:58]}-sweep")
        folder = Path(output or Path("runs", sweep_id)).expanduser().resolve()
        require_free(folder)
        own = OwnSweep(sweep_id, backend.sweep_location(target, sweep_id, folder))
        ranking, notices = ranking_for(jobs, asked, target)
        notify, submissions = backend.recipients(first.notify, target), []
        for number, each in enumerate(jobs, 1):
            run_id = new_run_id(f"{each.name[:60]}-{number}")
            one = resolve(each.replace(notify=[]), target, output=folder / run_id, run_id=run_id, **launching)
            submissions.append(replace(one, sweep=own))
        plans = [_as_trial(make_plan(each), sweep_id, ranking) for each in submissions]
    like = plans[0].record
    record = SweepRecord(
        id=sweep_id,
        backend=like.backend,
        submitter=like.submitter,
        created=time_at(own.location),
        trials=[_entry(plan, each) for plan, each in zip(plans, chosen, strict=True)],
        at_once=backend.trials_at_once(first, at_once, len(jobs)),
        stack=like.stack,
        region=like.region,
        max_cost=plans[0].spec.max_cost,
        rank_by=ranking,
        after={each.id: each.location for submission in submissions for each in submission.after},
        notify=notify,
    )
    drawn = [
        f"{name} is drawn from {each}, with seed {seed}." for name, each in values.items() if isinstance(each, Range)
    ]
    if first.notify and not notify:
        notices.append("This machine has no topic, so `notify: topic` does not apply.")
    return SweepPlan(record, own.location, plans, drawn + notices, submissions)


def _job_with(job: Job | Callable[..., Job], values: dict[str, Any]) -> Job:
    if isinstance(job, BuiltInJob):
        raise RankyardError(
            "A built-in job does not read its settings from variables. Give a function that makes it, "
            "like lambda **values: train_job(data, task='classify', **values)."
        )
    if isinstance(job, Job):
        return job.changed(environment={name: str(value) for name, value in values.items()})
    return job(**values)


def _as_trial(plan: Plan, sweep_id: str, ranking: Ranking | None) -> Plan:
    return replace(plan, record=replace(plan.record, sweep=sweep_id, ranked_by=ranking.metric if ranking else None))


def _entry(plan: Plan, values: dict[str, Any]) -> TrialEntry:
    boot = plan.control.pools[0].boot_seconds if plan.control else 0
    hourly = (plan.record.price_per_hour or 0) * (plan.spec.min_nodes or plan.spec.nodes)
    plain = json.loads(json.dumps(values, default=str))  # Such as a Path.
    return TrialEntry(plan.record.id, plain, hourly * (boot + SAVING_SECONDS) / 3600, plan.unprepared)


def launch_sweep(plan: SweepPlan, *, attached: bool = False) -> Sweep:
    """No trial starts before all are stored, so a failure on the way costs nothing."""
    say(plan.summary())
    target = plan.submissions[0].target
    backend = backend_named(target.backend)
    aws = target.aws_at(plan.location)
    store = open_store(plan.location, aws and aws.client("s3"))
    backend.start_sweep(plan.record, store, attached=attached)
    remember(plan.record, plan.location, target.profile)
    sweep = Sweep(plan.location, aws)
    try:
        with remembering():
            for submission, planned in zip(plan.submissions, plan.trials, strict=True):
                send(submission, planned)
    except BaseException:
        sweep.end(INTERRUPTED)
        raise
    SweepRecord.update(store, lambda record: setattr(record, "is_submitted", True))
    backend.reconcile_sweep(store, aws)
    return sweep


def plan_sweep(job: Job | Callable[..., Job], values: Space, target: Target | None = None, **options: Any) -> SweepPlan:
    """Work out what `submit_sweep` would start. Nothing is built, uploaded or started.

    Args:
        job: As for `submit_sweep`.
        values: As for `submit_sweep`.
        target: As for `submit_sweep`.
        **options: Its other arguments.

    Returns:
        The plan. Its `summary()` gives the trials, the hourly cost and the limits.

    Raises:
        RankyardError: A trial cannot run on the target, or the values make no sweep.
    """
    return resolve_sweep(job, values, target or Target(), **options)


def submit_sweep(
    job: Job | Callable[..., Job],
    values: Space,
    target: Target | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    rank_by: str | None = None,
    at_once: int | None = None,
    output: Path | str | None = None,
    after: Sequence[Run | Sweep | str] = (),
) -> Sweep:
    """Start a sweep, and return without waiting for it. The job's `max_cost` and `notify` are the whole sweep's.

    Args:
        job: A job, whose trials get the values as environment variables; or a function that takes them as keyword
            arguments and returns a trial's job.
        values: For each name, a list or a `Range`.
        target: Where to run it. Default: the stack in $RANKYARD_STACK, else this machine.
        trials: How many random combinations to try. Default: every combination of the lists.
        seed: Decides which those are.
        rank_by: What picks the winner, like accuracy:max or loss:min. Default: a built-in task's main metric.
        at_once: The most trials that run at a time. Default: 4 on a stack, and 1 on this machine.
        output: The sweep's folder, when it runs on this machine. Default: runs/ID.
        after: Runs or sweeps, or their names, that must succeed before any trial starts.

    Returns:
        The sweep. It goes on when this process ends; `wait()` follows it.

    Raises:
        RankyardError: A trial cannot run on the target, or the values make no sweep. Nothing has then started.
    """
    options: dict[str, Any] = {"trials": trials, "seed": seed, "rank_by": rank_by, "at_once": at_once}
    return launch_sweep(resolve_sweep(job, values, target or Target(), **options, output=output, after=after))
