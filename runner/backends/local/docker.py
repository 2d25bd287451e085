"""One container a node, on a private network, with the real image."""

import csv
import io
import os
from pathlib import Path
from typing import Any

from ...base.folders import cache_folder
from ...base.units import MIB, parse_mebibytes
from ...bundle import own_code
from ...contract.job.spec import Input, Spec, input_folder
from ...contract.run.layout import STOP_REQUEST, WORK
from ...contract.run.record import RunRecord
from ...contract.storage.archives import unpack
from ...errors import RankyardError
from ...images.resolve import plan_for_docker, provide_for_docker, uninstalled_requirements
from ...jobs.job import BuiltInJob, Job
from ...jobs.requirements import requirements_notices
from ...target import Target
from ..plan import Plan, record_for, spec_for, with_finished_image
from ..submission import Submission
from .backend import (
    LONGEST_JOIN_SECONDS,
    MachineBackend,
    require_secrets,
    share_gpus,
    source_in,
    visible_gpus,
    with_scheduling,
)
from .watcher import local_user

_RUN = "/rankyard/run"
_PREPARED = "/rankyard/prepared"
# `docker run` exits when it cannot write a container's output, as on a full disk. So a node writes its own log, whose
# name holds the attempt that the scheduler adds to the arguments.
_INTO_ITS_LOG = (
    "for word; do case $word in --attempt=*) attempt=${word#*=};; --node=*) node=${word#*=};; esac; done; "
    f'exec "$@" >>"{_RUN}/logs/attempt-$attempt/node-$node.log" 2>&1'
)
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")


class DockerBackend(MachineBackend):
    uses_image = True

    def plan(self, submission: Submission) -> Plan:
        job, target = submission.job, submission.target
        require_secrets(job)
        inputs, mounts = _inputs(submission)
        resume = Input(submission.resume.location) if submission.resume else None
        if resume and not resume.address.startswith("s3://"):
            mounts.append(_mount(Path(resume.address), "/rankyard/resume", "readonly"))
            resume = Input("/rankyard/resume")
        for given in (*inputs.values(), resume):
            if given and given.address.startswith("s3://") and not target.pass_credentials:
                raise RankyardError(
                    f"The containers need AWS credentials to read {given.address}. Add --pass-credentials."
                )
        gpus, ranks, notices = share_gpus(job, visible_gpus())
        notices += requirements_notices(job) + uninstalled_requirements(job, target)
        image = plan_for_docker(job, target, build=submission.build)
        spec = spec_for(
            job,
            submission.run_id,
            ranks_per_node=ranks,
            join_timeout=min(job.join_timeout, LONGEST_JOIN_SECONDS),
            store=_RUN,
            gpus_per_node=len(gpus[0]),
            key=f"{_RUN}/{WORK}/key",
            stop_request=f"{_RUN}/{STOP_REQUEST}",
            **source_in(submission, _RUN),
            in_container=True,
            inputs=inputs,
            resume=resume,
            prepared_store=_PREPARED if job.requirements else None,
            first_attempt=submission.first_attempt,
            secrets_from_environment=True,
        )
        request = _request(spec, image.name, [*_container_flags(submission), *mounts], gpus)
        record = record_for(
            job,
            spec,
            backend="docker",
            submitter=local_user(),
            resumed_from=submission.resumed_from,
            digests={"image": image.name},
        )
        plan = Plan(record, spec, str(submission.folder), request, notices=notices + image.notices)
        return with_scheduling(plan, submission)

    def build(self, submission: Submission, plan: Plan) -> Plan:
        provide_for_docker(submission.job, submission.target, build=submission.build)
        return with_finished_image(plan, plan.record.digests["image"])

    def prepare(self, submission: Submission, work: Path) -> None:
        unpack(own_code(), work / "code")
        (cache_folder() / "prepared").mkdir(parents=True, exist_ok=True)

    def environment(self, target: Target) -> dict[str, str]:
        if not target.pass_credentials:
            return {}
        if (found := target.aws.session.get_credentials()) is None:
            raise RankyardError("There are no AWS credentials to pass. Sign in, or choose a profile with --profile.")
        keys, region = found.get_frozen_credentials(), target.aws.region
        values = (keys.access_key, keys.secret_key, keys.token, region, region)
        return {name: value for name, value in zip(_CREDENTIALS, values, strict=True) if value}

    def describe_location(self, record: RunRecord) -> str:
        return "Docker"

    def pinned_image(self, record: RunRecord, job: Job, target: Target) -> str | None:
        return record.digests.get("image")

    def image_of(self, job: Job, target: Target) -> str:
        image = plan_for_docker(job, target, build=True)
        provide_for_docker(job, target, build=True)
        return image.name


def _request(spec: Spec, image: str, flags: list[str], gpus: list[list[str]]) -> dict[str, Any]:
    """The commands that the scheduler runs."""
    network = f"rankyard-{spec.run_id[-22:]}"
    names = [f"{network}-{node}" for node in range(len(gpus))]
    nodes = []
    for node, name in enumerate(names):
        command = ["docker", "run", f"--name={name}", f"--network={network}", *flags]
        if gpus[node]:
            command.append(f'--gpus="device={",".join(gpus[node])}"')
        command += [image, "/bin/sh", "-c", _INTO_ITS_LOG, "sh"]
        command += ["python3", "-m", spec.module, f"{_RUN}/{WORK}/spec.json", f"--node={node}"]
        command += [f"--scratch={_RUN}/{WORK}/scratch", f"--nodes-here={spec.nodes}"]
        if node != 0 and not spec.min_nodes:
            command.append(f"--main={names[0]}")
        nodes.append({"command": command, "environment": {}, "remove": ["docker", "rm", "--force", name]})
    return {
        "before": [["docker", "network", "create", network]],
        "nodes": nodes,
        "after": [["docker", "rm", "--force", *names], ["docker", "network", "rm", network]],
    }


def _mount(source: Path, target: str, *options: str) -> str:
    # Docker reads this flag as CSV, which lets a path hold commas and colons.
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={source}", f"target={target}", *options])
    return f"--mount={line.getvalue()}"


def _inputs(submission: Submission) -> tuple[dict[str, Input], list[str]]:
    """Each input as a container sees it, and the flags that mount the local ones."""
    inputs, mounts = {name: Input(given) for name, given in submission.job.all_inputs.items()}, []
    for name in submission.awaited_inputs:
        path = Path(submission.job.all_inputs[name])
        inputs[name] = Input(f"/rankyard/inputs/{input_folder(name)}/{path.name}")
        mounts.append(_mount(path, inputs[name].address, "readonly"))
    for name, found in submission.local_inputs.items():
        mounted, files = f"/rankyard/inputs/{input_folder(name)}", found.files()
        inputs[name] = Input(f"{mounted}/{found.path.name}" if found.single else mounted)
        is_folder = not found.single and not found.matches
        # A link in a mounted folder would lead nowhere, and the hub's cache is all links.
        if is_folder and all(path.resolve() == found.path.resolve() / file for file, path in files.items()):
            mounts.append(_mount(found.path.resolve(), mounted, "readonly"))
        else:
            mounts += [_mount(path.resolve(), f"{mounted}/{file}", "readonly") for file, path in files.items()]
    return inputs, mounts


def _container_flags(submission: Submission) -> list[str]:
    job, resources = submission.job, submission.job.resources
    memory = parse_mebibytes(resources.memory) if resources.memory else None
    machine_memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // MIB
    # Data loader workers pass batches through shared memory, of which Docker gives only 64 MiB.
    flags = ["--rm", "--interactive", "--init", f"--shm-size={(memory or machine_memory) // 2}m"]
    if memory:
        flags.append(f"--memory={memory}m")
    if resources.cpu:
        flags.append(f"--cpus={min(resources.cpu, os.cpu_count() or 1)}")
    # As the user, so that the run's files are theirs.
    flags += [f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp", "--env=USER=rankyard"]
    flags += [_mount(submission.folder, _RUN), f"--workdir={_RUN}/{WORK}/code"]
    if job.requirements:
        flags.append(_mount(cache_folder() / "prepared", _PREPARED))
    if isinstance(job, BuiltInJob):
        flags += [f"--env=PYTHONPATH={_RUN}/{WORK}/code", "--env=XDG_CACHE_HOME=/rankyard/cache"]
        flags.append(_mount(cache_folder(), "/rankyard/cache/rankyard"))
    # Named without their values, which Docker takes from its own environment.
    passed = list(job.secrets)
    if submission.target.pass_credentials:
        passed += [*_CREDENTIALS, *_AWS_SETTINGS]
    return flags + [f"--env={name}" for name in passed]
