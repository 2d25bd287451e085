"""Chooses the checks that suit a target, and runs them."""

from ..backends import backend_named
from ..base.aws import FAILED_CALL
from ..base.messages import message_for
from ..errors import RankyardError
from ..jobs.job import Job
from ..launch import plan
from ..target import Target
from . import machine
from .findings import Checkup, Finding
from .probe import probe
from .stack import check_stack


def run_checks(job: Job | None, target: Target, *, pool: str | None = None, with_probe: bool = False) -> Checkup:
    subject = (job or Job(command=["true"], nodes=2)).replace(pool=pool)
    backend = backend_named(target.backend)
    if not backend.is_billed:
        checkup = Checkup("this machine", {"Machine": _check_machine(subject, backend.uses_image)})
        if job:
            checkup.sections["Job"] = [_check_local_plan(subject, target)]
    else:
        try:
            stack = target.stack_outputs
            _ = target.aws.caller  # Outputs from a file need no credentials, so try them here.
        except FAILED_CALL as error:
            finding = Finding.refusal("Credentials", message_for(error) or error)
            return Checkup(f"stack {target.stack or target.outputs}", {"Access": [finding]})
        assert stack is not None
        if stack.all_services and not (stack.pools or job or with_probe):
            return Checkup(f"stack {stack.project}/{stack.stack}", check_stack(subject, target, stack))
        name = stack.pool_name(subject.pool)
        if not job:
            subject = subject.replace(nodes=min(2, stack.pools[name].max_nodes))
        title = f"pool {name} of stack {stack.project}/{stack.stack}"
        checkup = Checkup(title, check_stack(subject, target, stack))
    if with_probe and checkup.count("fail"):
        detail = "It was not started, as a check has failed."
        checkup.sections["Probe"] = [Finding("Probe job", "unknown", detail, "Put that right first.")]
    elif with_probe:
        checkup.sections["Probe"] = probe(subject, target)
    return checkup


def _check_machine(job: Job, uses_image: bool) -> list[Finding]:
    wanted_gpus = job.resources.gpu or 0
    if uses_image:  # MPI and torch are then the image's.
        return [machine.check_gpus(wanted_gpus, None), machine.check_docker(needed=True), machine.check_disk()]
    torch, seen_by_torch = machine.check_torch()
    gpus = machine.check_gpus(wanted_gpus, seen_by_torch)
    return [machine.check_mpi(), torch, gpus, machine.check_docker(needed=False), machine.check_disk()]


def _check_local_plan(job: Job, target: Target) -> Finding:
    try:
        spec = plan(job, target).spec
    except RankyardError as error:
        return Finding.refusal("Fit", error)
    return Finding("Fit", "pass", f"It would run as {spec.nodes} node(s) with {spec.ranks_per_node} rank(s) each.")
