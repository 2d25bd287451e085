"""The one way to start a job: resolve a submission, plan it, show the plan, then build, upload and send."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .backends import backend_named
from .backends.plan import Plan
from .backends.submission import Submission, see_if_it_started
from .base.memo import once
from .base.terminal import say
from .contract.run.layout import require_free
from .contract.run.record import new_run_id
from .errors import RankyardError, refuse
from .jobs.batch_size import batch_size_notices
from .jobs.command import variable_notices, variable_problems, with_own_values
from .jobs.elastic import elastic_notices, range_problems
from .jobs.idle_timeout import idle_timeout_notices
from .jobs.job import BuiltInJob, DerivedJob, Job, split_inputs
from .jobs.launchers import launcher_notices, launcher_problems
from .jobs.parameter_servers import parameter_server_problems
from .jobs.requirements import with_requirements_in_source
from .runs.find import open_run
from .runs.places import place_of
from .runs.prerequisites import prerequisites
from .runs.remembered import remember
from .runs.resuming import resumed_run
from .runs.run import Run
from .runs.sweep import Sweep
from .target import Target


def resolve(
    job: Job,
    target: Target,
    *,
    output: Path | str | None = None,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
    attached: bool = False,
    after: Sequence[Run | Sweep | str] = (),
    run_id: str | None = None,
) -> Submission:
    """Settle the job's paths, the run's id and folder, the run that it resumes and those that it waits for."""
    job, awaited = _with_places(job, target)
    run_id, first_attempt, resumed = run_id or new_run_id(job.name), 1, None
    folder = Path(output or Path("runs", run_id)).expanduser().resolve()
    if resume:
        # The run may be on this machine although the job goes to a stack.
        earlier = resume if isinstance(resume, Run) else open_run(resume, target)
        resumed, had = resumed_run(earlier, job), earlier.record
        if backend_named(target.backend).continues_in_place(had) and Path(earlier.location).resolve() == folder:
            run_id = earlier.id
            first_attempt = 1 + max((attempt.attempt for attempt in earlier.attempts()), default=0)
    require_free(folder, run_id)
    earlier_runs = [*after, *awaited]
    waits_for = once(("after", *map(str, earlier_runs)), lambda: prerequisites(earlier_runs, target))
    return Submission(job, target, run_id, folder, resumed, first_attempt, build, push, attached, waits_for)


def _with_places(job: Job, target: Target) -> tuple[Job, list[str]]:
    """The job with its source and inputs settled, and the folders of the unfinished runs that are to write some."""
    if job.source and not job.source.is_dir():
        raise RankyardError(f"source is {job.source}, but there is no such folder. Check the path.")
    if isinstance(job, BuiltInJob):
        job = with_requirements_in_source(job)
    places = {name: place_of(name, given, target) for name, given in job.all_inputs.items()}
    awaited = [*(job.awaits if isinstance(job, DerivedJob) else []), *(run for _, run in places.values() if run)]
    inputs = split_inputs({name: place for name, (place, _) in places.items()})
    return job.replace(source=job.source and job.source.resolve(), **inputs), awaited


def make_plan(submission: Submission) -> Plan:
    """The backend's plan, once the command has been checked against it."""
    job = with_own_values(submission.job)
    refuse(variable_problems(job) + range_problems(job))
    planned = backend_named(submission.target.backend).plan(submission)
    refuse(launcher_problems(job, planned.spec) + parameter_server_problems(planned.spec))
    for other in planned.fallbacks:
        refuse(launcher_problems(job, other.spec) + parameter_server_problems(other.spec))
    notices = (
        (submission.source.notices if submission.source else [])
        + variable_notices(submission.job)
        + elastic_notices(planned.spec)
    )
    notices += launcher_notices(job, planned.spec)
    notices += batch_size_notices(job, planned.spec) + _resume_notices(submission, planned.spec.world_size)
    notices += idle_timeout_notices(planned.spec, {other.record.pool: other.spec for other in planned.fallbacks})
    if after := [each.id for each in submission.after]:
        notices.append(f"It starts once {' and '.join(after)} {'has' if len(after) == 1 else 'have'} succeeded.")
    notices += [
        f"Input {name} is not checked, as {by} has yet to write it." for name, by in submission.awaited_inputs.items()
    ]
    return replace(planned, record=replace(planned.record, after=after), notices=planned.notices + notices)


def _resume_notices(submission: Submission, ranks: int) -> list[str]:
    if not (earlier := submission.resume) or earlier.trainer_ranks in (None, ranks):
        return []
    return [
        f"warning: Run {earlier.id} had {earlier.trainer_ranks} rank(s), and this one has {ranks}. Trainer's batch "
        "size is for each rank, so its steps, epochs and learning rates will not follow on. Give the same --nodes, or "
        "keep the whole batch as it was with gradient_accumulation_steps."
    ]


def launch(submission: Submission) -> Run:
    """Start the run, and return at once. Nothing is built before the plan and its cost have been shown."""
    planned = make_plan(submission)
    say(planned.summary())
    return send(submission, planned)


def send(submission: Submission, planned: Plan) -> Run:
    target = submission.target
    backend = backend_named(target.backend)
    planned = backend.build(submission, planned)
    backend.submit(submission, planned, on_recorded=lambda: remember(planned.record, planned.location, target.profile))
    try:
        return Run(planned.location, target.aws_at(planned.location))
    except Exception as error:
        error.add_note(see_if_it_started(submission.run_id))
        raise


def plan(
    job: Job,
    target: Target | None = None,
    *,
    output: Path | str | None = None,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
    after: Sequence[Run | Sweep | str] = (),
) -> Plan:
    """Work out what `submit` would send, given the same arguments. Nothing is built, uploaded or started.

    Returns:
        The plan. Its `summary()` gives the nodes, the hourly cost and the limits.

    Raises:
        RankyardError: The job cannot run on the target. The message says why, and what to change.
    """
    target = target or Target()
    return make_plan(resolve(job, target, output=output, resume=resume, build=build, push=push, after=after))


def submit(
    job: Job,
    target: Target | None = None,
    *,
    output: Path | str | None = None,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
    after: Sequence[Run | Sweep | str] = (),
) -> Run:
    """Start a job, and return without waiting for it. The plan and its cost are first printed on stderr.

    Args:
        job: What to run.
        target: Where to run it. Default: the stack in $RANKYARD_STACK, else this machine.
        output: The run's folder, when it runs on this machine. Default: runs/ID.
        resume: A run, or a name that `open_run` takes. The job starts from that run's files and newest checkpoint.
        build: If false, the project's image is used as it was last built.
        push: If false, the project's image is used as it was last pushed.
        after: Runs or sweeps, or their names. It starts once all have succeeded, and ends at no cost if one does not.

    Returns:
        The run. It goes on when this process ends; `wait()` follows it.

    Raises:
        RankyardError: The job cannot run on the target. The message says why, and what to change.
    """
    return launch(resolve(job, target or Target(), output=output, resume=resume, build=build, push=push, after=after))
