"""Each node is a process on this machine, with the same supervisor and mpirun as on AWS."""

import os
import shutil
import sys
import sysconfig

from ..contract.openmpi import find_mpirun
from ..contract.run_folder import WORK
from ..contract.spec import Input
from . import machine
from .plan import Plan, record_for, spec_for
from .submission import Order


def plan(order: Order) -> Plan:
    job, folder = order.job, order.folder
    find_mpirun()
    machine.require_secrets(job)
    present = machine.visible_gpus()
    gpus, ranks, notices = machine.share_gpus(job, present)
    work, sockets = folder / WORK, f"/tmp/ry-{os.urandom(4).hex()}"
    inputs = {name: Input(given) for name, given in job.inputs.items()}
    for name, found in order.local_inputs.items():
        inputs[name] = Input(str(work / "inputs" / name if found.matches else found.path))
    spec = spec_for(
        job,
        order.run_id,
        ranks_per_node=ranks,
        join_timeout=min(job.join_timeout, machine.LONGEST_JOIN_SECONDS),
        store=str(folder),
        key=str(work / "key"),
        source=job.source and str(job.source),
        inputs=inputs,
        resume=order.resume and Input(order.resume.location),
        first_attempt=order.first_attempt,
        secrets_from_environment=True,
    )
    supervisor = [sys.executable, "-m", spec.module, str(work / "spec.json"), "--main=127.0.0.1"]
    supervisor += [f"--scratch={work / 'scratch'}", f"--sockets={sockets}", f"--nodes-here={job.nodes}"]
    nodes = [
        {
            "command": [*supervisor, f"--node={node}"],
            "environment": {"CUDA_VISIBLE_DEVICES": ",".join(gpus[node])} if present else {},
        }
        for node in range(job.nodes)
    ]
    request = {"before": [["mkdir", "-m", "700", sockets]], "nodes": nodes, "after": [["rm", "-rf", sockets]]}
    record = record_for(job, spec, backend="local", submitter=machine.local_user(), resumed_from=order.resumed_from)
    return Plan(record, spec, str(folder), request, notices=notices)


def submit(order: Order, planned: Plan) -> None:
    work, lock = machine.claim(planned)
    order.remember(planned)
    shutil.rmtree(work / "inputs", ignore_errors=True)
    for name, found in order.local_inputs.items():
        for file, path in found.files().items() if found.matches else ():
            link = work / "inputs" / name / file
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    region = order.target.region or os.environ.get("AWS_REGION")
    environment = {"PATH": _search_path(), "AWS_PROFILE": order.target.profile, "AWS_DEFAULT_REGION": region}
    machine.start(work, lock, {name: value for name, value in environment.items() if value}, order.attached)


def _search_path() -> str:
    """`python3` in a job is that of the user's active environment, or else the one that runs rankyard."""
    ours, theirs = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    return os.pathsep.join([theirs, ours] if active else [ours, theirs])
