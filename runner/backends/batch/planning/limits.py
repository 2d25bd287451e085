"""Applies the stack's limits to a job."""

from ....base.units import show_seconds
from ....errors import refuse
from ....jobs.job import Job
from ....outputs import StackOutputs


def within_limits(job: Job, outputs: StackOutputs) -> tuple[Job, list[str]]:
    """The job with the stack's defaults, and a notice for each. Raises if it asks for more than the stack allows."""
    limits, problems, notices = outputs.limits, [], []
    if job.timeout and limits.timeout.max and job.timeout > limits.timeout.max:
        problems.append(
            f"timeout is {show_seconds(job.timeout)}, but stack {outputs.stack} allows "
            f"{show_seconds(limits.timeout.max)}. Lower it and resume the run later, or raise limits.timeout.max."
        )
    if job.max_cost and limits.max_cost.max and job.max_cost > limits.max_cost.max:
        problems.append(
            f"max_cost is ${job.max_cost:,.2f}, but stack {outputs.stack} allows ${limits.max_cost.max:,.2f}. "
            "Lower it, or raise limits.maxCost.max."
        )
    refuse(problems)
    if not job.timeout and limits.timeout.default:
        job = job.replace(timeout=limits.timeout.default)
        notices.append(f"The timeout, {show_seconds(limits.timeout.default)}, is the stack's default.")
    if not job.max_cost and limits.max_cost.default:
        job = job.replace(max_cost=limits.max_cost.default)
        notices.append(f"The max_cost, ${limits.max_cost.default:,.2f}, is the stack's default.")
    return job, notices
