"""Plans a job, and starts it on its backend."""

import importlib
import os
from pathlib import Path
from typing import Protocol, cast

from .backends.plan import Plan
from .backends.record import new_run_id
from .backends.submission import Order
from .contract.checkpoints import newest_step
from .contract.run_folder import require_free
from .errors import RankyardError
from .jobs.job import Job
from .runs.find import open_run
from .runs.run import Run
from .target import Target


class _Backend(Protocol):
    def plan(self, order: Order) -> Plan: ...

    def submit(self, order: Order, planned: Plan) -> None: ...


def backend_for(target: Target) -> _Backend:
    """Imported on demand, as each has imports that the others can do without."""
    return cast(_Backend, importlib.import_module(f".backends.{target.backend}", __package__))


def order_for(job: Job, target: Target, output: Path | str | None, resume: Run | str | None) -> Order:
    if job.source:
        if not job.source.is_dir():
            raise RankyardError(f"source is {job.source}, but there is no such folder. Check the path.")
        job = job.replace(source=job.source.resolve())
    paths = {name: given for name, given in job.inputs.items() if given and "://" not in given}
    job = job.replace(inputs=job.inputs | {name: os.path.abspath(os.path.expanduser(paths[name])) for name in paths})
    run_id = new_run_id(job.name)
    order = Order(job, target, run_id, Path(output or Path("runs", run_id)).expanduser().resolve())
    if resume:
        # The run may be on this machine although the job goes to a stack.
        order.resume = earlier = resume if isinstance(resume, Run) else open_run(resume, target)
        if newest_step(earlier.store) is None:
            raise RankyardError(f"Run {earlier.id} has no whole checkpoint to resume from. Start without --resume.")
        if not earlier.record.batch and target.backend != "batch" and Path(earlier.location).resolve() == order.folder:
            order.run_id = earlier.id
            order.first_attempt = 1 + max((attempt.attempt for attempt in earlier.attempts()), default=0)
    require_free(order.folder, order.run_id)
    return order


def start(order: Order, planned: Plan) -> Run:
    backend_for(order.target).submit(order, planned)
    return Run(planned.location, order.target.aws if planned.record.batch else None)


def plan(
    job: Job,
    target: Target | None = None,
    *,
    output: Path | str | None = None,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
) -> Plan:
    """What `submit` would send. Nothing is built, uploaded or started."""
    order = order_for(job, target or Target(), output, resume)
    order.build, order.push, order.dry_run = build, push, True
    return backend_for(order.target).plan(order)


def submit(
    job: Job,
    target: Target | None = None,
    *,
    output: Path | str | None = None,
    resume: Run | str | None = None,
    build: bool = True,
    push: bool = True,
) -> Run:
    """Start a job and return at once. On this machine, `output` is the run's folder; the default is runs/ID."""
    order = order_for(job, target or Target(), output, resume)
    order.build, order.push = build, push
    return start(order, backend_for(order.target).plan(order))
