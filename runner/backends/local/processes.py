"""Each node is a process on this machine, with the same supervisor and mpirun as on AWS."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from ...base.folders import cache_folder
from ...contract.job.spec import Input, input_folder
from ...contract.run.layout import STOP_REQUEST, WORK
from ...contract.run.record import RunRecord
from ...contract.system.openmpi import find_mpirun
from ...jobs.requirements import requirements_notices
from ...target import Target
from ..plan import Plan, record_for, spec_for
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


class LocalBackend(MachineBackend):
    uses_image = False

    def plan(self, submission: Submission) -> Plan:
        job, folder = submission.job, submission.folder
        find_mpirun()
        require_secrets(job)
        present = visible_gpus()
        gpus, ranks, notices = share_gpus(job, present)
        notices += requirements_notices(job)
        work, sockets = folder / WORK, f"/tmp/ry-{os.urandom(4).hex()}"
        inputs = {name: Input(given) for name, given in job.all_inputs.items()}
        for name, found in submission.local_inputs.items():
            inputs[name] = Input(str(work / "inputs" / input_folder(name) if found.matches else found.path))
        spec = spec_for(
            job,
            submission.run_id,
            ranks_per_node=ranks,
            join_timeout=min(job.join_timeout, LONGEST_JOIN_SECONDS),
            store=str(folder),
            gpus_per_node=len(gpus[0]),
            key=str(work / "key"),
            stop_request=str(folder / STOP_REQUEST),
            **source_in(submission, str(folder)),
            inputs=inputs,
            resume=Input(submission.resume.location) if submission.resume else None,
            prepared_store=str(cache_folder() / "prepared") if job.requirements else None,
            first_attempt=submission.first_attempt,
            secrets_from_environment=True,
        )
        supervisor = [sys.executable, "-m", spec.module, str(work / "spec.json"), "--main=127.0.0.1"]
        supervisor += [f"--scratch={work / 'scratch'}", f"--sockets={sockets}", f"--nodes-here={job.nodes}"]
        nodes = [
            {
                "command": [*supervisor, f"--node={node}"],
                "environment": {"CUDA_VISIBLE_DEVICES": ",".join(gpus[node])} if present else {},
            }
            for node in range(len(gpus))
        ]
        request = {"before": [["mkdir", "-m", "700", sockets]], "nodes": nodes, "after": [["rm", "-rf", sockets]]}
        record = record_for(job, spec, backend="local", submitter=local_user(), resumed_from=submission.resumed_from)
        return with_scheduling(Plan(record, spec, str(folder), request, notices=notices), submission)

    def prepare(self, submission: Submission, work: Path) -> None:
        """An input that is a glob becomes a folder of links to its matches."""
        shutil.rmtree(work / "inputs", ignore_errors=True)
        for name, found in submission.local_inputs.items():
            if found.matches:
                for file, path in found.files().items():
                    link = work / "inputs" / input_folder(name) / file
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(path)

    def environment(self, target: Target) -> dict[str, str]:
        region = target.region or os.environ.get("AWS_REGION")
        variables = {"PATH": _search_path(), "AWS_PROFILE": target.profile, "AWS_DEFAULT_REGION": region}
        return {name: value for name, value in variables.items() if value}

    def describe_location(self, record: RunRecord) -> str:
        return "one machine"


def _search_path() -> str:
    """`python3` in a job is that of the user's active environment, or else the one that runs rankyard."""
    ours, theirs = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    return os.pathsep.join([theirs, ours] if active else [ours, theirs])
