"""Can a job run on a number of nodes that changes, and what should its owner know?"""

from ..base.units import show_seconds
from ..contract.job.launchers import find_launcher
from ..contract.job.spec import Spec
from .job import BuiltInJob, Job

_COUNTS = ("nnodes", "num-machines", "num-processes")


def range_problems(job: Job) -> list[str]:
    if job.min_nodes in (None, job.nodes):
        return []
    start, found = f"nodes is {job.min_nodes}-{job.nodes}, but", []
    if job.parameter_servers:
        found.append(f"{start} parameter servers hold their state on fixed nodes. Give one number.")
    if isinstance(job, BuiltInJob) and job.only_prepares:
        found.append(f"{start} `prepare` divides its files among a fixed number. Give one number.")
    if launcher := find_launcher(job.command):
        found += [
            f"{start} {launcher.name} has --{option} {value}. Remove that: rankyard tells it the size at each start."
            for option, value in launcher.options.items()
            if option in _COUNTS and "$(" not in value
        ]
    return found


def elastic_notices(spec: Spec) -> list[str]:
    if spec.min_nodes is None:
        return []
    found = []
    if spec.min_nodes > 1:
        found.append(
            f"With fewer than {spec.min_nodes} nodes it waits {show_seconds(spec.join_timeout)}, "
            "then releases them and queues again."
        )
    if not spec.built_in:
        found.append(
            "Whenever its nodes change, the ranks get SIGTERM, and start again with the files that are stored."
        )
    return found
