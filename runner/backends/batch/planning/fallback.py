"""The pools that a run may try, and the one plan that covers them all."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ....errors import RankyardError
from ....jobs.job import Job
from ....outputs import StackOutputs, require_current
from ...plan import Plan
from .dependencies import require_controller

Result = TypeVar("Result")


def jobs_by_pool(job: Job, outputs: StackOutputs) -> dict[str, Job]:
    """The job as each pool would get it, in the order in which they are tried."""
    require_current(outputs)
    first = outputs.pool_name(job.pool)
    others = outputs.pools[first].fallback if job.fallback is None else job.fallback
    names = [first, *map(outputs.pool_name, others)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise RankyardError(f"Pool {twice[0]} is named twice, but a run tries each pool once. Remove one.")
    if job.min_nodes is None and any(outputs.pools[name].spot_types for name in names):
        job = job.replace(min_nodes=job.nodes)  # Batch runs no multi-node job on Spot.
    if job.min_nodes or others:
        require_controller(outputs, "Falling back to another pool" if others else "An elastic run")
    return {first: job} | {name: job.replace(pool=name) for name in names[1:]}


def in_each_pool(jobs: dict[str, Job], work: Callable[[Job], Result]) -> dict[str, Result]:
    """A refusal for a later pool says that it is one."""
    results: dict[str, Result] = {}
    for name, job in jobs.items():
        try:
            results[name] = work(job)
        except RankyardError as error:
            if not results:
                raise
            raise RankyardError(
                f"The run could not fall back to pool {name}. {error}\n"
                f"To do without that pool, name the others, as in --pool {','.join(results)},"
            ) from None
    return results


def with_fallbacks(plans: list[Plan]) -> Plan:
    """The first plan, with the others as its fallbacks."""
    first, others = plans[0], plans[1:]
    if not others:
        return first
    assert first.control and first.record.batch
    control = replace(first.control, pools=[each.control.pools[0] for each in plans if each.control])
    pools = {str(each.record.pool): each.record.batch.pool for each in others if each.record.batch}
    most = min(each.record.max_nodes or 0 for each in plans) or None
    record = replace(first.record, batch=replace(first.record.batch, fallbacks=pools), max_nodes=most)
    notices = list(dict.fromkeys(notice for each in plans for notice in each.notices))
    return replace(first, record=record, control=control, fallbacks=others, notices=notices)
