"""One container a node, on a private network, with the real image."""

import csv
import io
import os
from pathlib import Path

from ..base.folders import cache_folder
from ..base.units import MIB, parse_mebibytes
from ..bundle import own_code
from ..contract.archives import unpack
from ..contract.run_folder import WORK
from ..contract.spec import Input
from ..errors import RankyardError
from ..images.resolve import image_for_docker
from ..jobs.job import BuiltInJob
from . import machine
from .plan import Plan, record_for, spec_for
from .submission import Order

_RUN = "/rankyard/run"
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")


def _mount(source: Path, target: str, *options: str) -> str:
    # Docker reads this flag as CSV, which lets a path hold commas and colons.
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={source}", f"target={target}", *options])
    return f"--mount={line.getvalue()}"


def _inputs(order: Order) -> tuple[dict[str, Input], list[str]]:
    inputs, mounts = {name: Input(given) for name, given in order.job.inputs.items()}, []
    for name, found in order.local_inputs.items():
        place, files = f"/rankyard/inputs/{name}", found.files()
        inputs[name] = Input(f"{place}/{found.path.name}" if found.single else place)
        # A link in a mounted folder would lead nowhere, and the hub's cache is all links.
        whole = not (found.single or found.matches)
        if whole and all(path.resolve() == found.path.resolve() / file for file, path in files.items()):
            mounts.append(_mount(found.path.resolve(), place, "readonly"))
        else:
            mounts += [_mount(path.resolve(), f"{place}/{file}", "readonly") for file, path in files.items()]
    return inputs, mounts


def _container_flags(order: Order) -> list[str]:
    job, resources = order.job, order.job.resources
    memory = parse_mebibytes(resources.memory) if resources.memory else None
    machine_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // MIB
    # Data loader workers pass batches through shared memory, of which Docker gives only 64 MiB.
    flags = ["--rm", "--interactive", "--init", f"--shm-size={(memory or machine_memory) // 2}m"]
    flags += [f"--memory={memory}m"] if memory else []
    flags += [f"--cpus={min(resources.cpu, os.cpu_count() or 1)}"] if resources.cpu else []
    # As the user, so that the run's files are theirs.
    flags += [f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp", "--env=USER=rankyard"]
    flags += [_mount(order.folder, _RUN), f"--workdir={_RUN}/{WORK}/code"]
    flags += [_mount(job.source, "/rankyard/source")] if job.source else []
    if isinstance(job, BuiltInJob):
        flags += [f"--env=PYTHONPATH={_RUN}/{WORK}/code", "--env=XDG_CACHE_HOME=/rankyard/cache"]
        flags += [_mount(cache_folder(), "/rankyard/cache/rankyard")]
    # Named without their values, which Docker takes from its own environment.
    passed = [*job.secrets, *((*_CREDENTIALS, *_AWS_SETTINGS) if order.target.pass_credentials else ())]
    return flags + [f"--env={name}" for name in passed]


def plan(order: Order) -> Plan:
    job = order.job
    machine.require_secrets(job)
    inputs, mounts = _inputs(order)
    resume = Input(order.resume.location) if order.resume else None
    if resume and not resume.address.startswith("s3://"):
        mounts.append(_mount(Path(resume.address), "/rankyard/resume", "readonly"))
        resume = Input("/rankyard/resume")
    for given in filter(None, [*inputs.values(), resume]):
        if given.address.startswith("s3://") and not order.target.pass_credentials:
            raise RankyardError(f"The containers need AWS credentials to read {given.address}. Add --pass-credentials.")
    gpus, ranks, notices = machine.share_gpus(job, machine.visible_gpus())
    image = image_for_docker(job, order.target, build=order.build, dry_run=order.dry_run)
    spec = spec_for(
        job,
        order.run_id,
        ranks_per_node=ranks,
        join_timeout=min(job.join_timeout, machine.LONGEST_JOIN_SECONDS),
        store=_RUN,
        key=f"{_RUN}/{WORK}/key",
        source=job.source and "/rankyard/source",
        inputs=inputs,
        resume=resume,
        first_attempt=order.first_attempt,
        secrets_from_environment=True,
    )
    network = f"rankyard-{order.run_id[-22:]}"
    names = [f"{network}-{node}" for node in range(job.nodes)]
    nodes = []
    for node, name in enumerate(names):
        command = ["docker", "run", f"--name={name}", f"--network={network}", *_container_flags(order), *mounts]
        command += [f'--gpus="device={",".join(gpus[node])}"'] if gpus[node] else []
        command += [image, "python3", "-m", spec.module, f"{_RUN}/{WORK}/spec.json", f"--node={node}"]
        command += [f"--scratch={_RUN}/{WORK}/scratch", f"--nodes-here={job.nodes}"]
        nodes.append({"command": command + ([f"--main={names[0]}"] if node else []), "environment": {}})
    request = {
        "before": [["docker", "network", "create", network]],
        "nodes": nodes,
        "after": [["docker", "rm", "--force", *names], ["docker", "network", "rm", network]],
    }
    known = {"submitter": machine.local_user(), "resumed_from": order.resumed_from, "digests": {"image": image}}
    return Plan(record_for(job, spec, backend="docker", **known), spec, str(order.folder), request, notices=notices)


def _credentials(order: Order) -> dict[str, str]:
    aws = order.target.aws
    if (found := aws.session.get_credentials()) is None:
        raise RankyardError("There are no AWS credentials to pass. Sign in, or choose a profile with --profile.")
    keys = found.get_frozen_credentials()
    values = (keys.access_key, keys.secret_key, keys.token, aws.region, aws.region)
    return {name: value for name, value in zip(_CREDENTIALS, values, strict=True) if value}


def submit(order: Order, planned: Plan) -> None:
    environment = _credentials(order) if order.target.pass_credentials else {}
    work, lock = machine.claim(planned)
    order.remember(planned)
    unpack(own_code(), work / "code")
    cache_folder().mkdir(parents=True, exist_ok=True)
    machine.start(work, lock, environment, order.attached)
