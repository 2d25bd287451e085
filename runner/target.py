"""Where a job runs: this machine, Docker, or a stack, which is found with AWS credentials alone."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from .contract.storage.stores import S3Store
from .errors import RankyardError, did_you_mean
from .outputs import StackOutputs, outputs_parameter

if TYPE_CHECKING:
    from .base.aws import Aws

BACKENDS = ("local", "docker", "batch")


class Target:
    """Where jobs run, and where runs are looked for.

    Args:
        backend: local, docker or batch. Default: batch given a stack, else local.
        stack: The stack's NAME or PROJECT/NAME. Default: $RANKYARD_STACK.
        outputs: Instead of `stack`: its StackOutputs, or a file from `pulumi stack output --json`.
        profile: The AWS profile. Default: as for the aws command.
        region: The AWS region in which to look for the stack. Default: that of its file, if you are in its project's
            folder, and else as for the aws command.
        pass_credentials: Whether the docker backend's containers get your AWS credentials.

    Raises:
        RankyardError: The backend is unknown, or is batch with no stack, or both `stack` and `outputs` are given.
    """

    def __init__(
        self,
        backend: str | None = None,
        stack: str | None = None,
        outputs: Path | str | StackOutputs | None = None,
        profile: str | None = None,
        region: str | None = None,
        pass_credentials: bool = False,
    ) -> None:
        if stack and outputs:
            raise RankyardError("Both --stack and --outputs name a stack. Give one of them.")
        self.names_a_stack = bool(stack or outputs)  # Rather than finding one in the environment.
        self.stack = None if outputs else stack or os.environ.get("RANKYARD_STACK")
        self.outputs, self.profile, self.region, self.pass_credentials = outputs, profile, region, pass_credentials
        if self.stack and not region:
            from .base.stack_files import ProjectFiles

            project = ProjectFiles.nearest()
            self.region = project.provider_setting(self.stack, "aws:region") if project else None
        self._sessions: dict[tuple[str | None, str | None], Aws] = {}
        self.backend = backend or ("batch" if self.stack or outputs else "local")
        if self.backend not in BACKENDS:
            raise RankyardError(f"There is no backend {self.backend}. {did_you_mean(self.backend, BACKENDS)}")
        if self.backend == "batch" and not (self.stack or outputs):
            raise RankyardError("The batch backend needs a stack. Pass --stack NAME, or set RANKYARD_STACK.")

    @cached_property
    def aws(self) -> "Aws":
        """Clients in the stack's region. A stack found by name is in the region that was searched."""
        return self.aws_for(None, self.stack_outputs.region if self.outputs and self.stack_outputs else None)

    def aws_for(self, profile: str | None, region: str | None) -> "Aws":
        """Clients for a run in this region. Its profile serves unless the user has chosen one."""
        from .base.aws import Aws  # A local run needs no boto3.

        key = self.profile or profile, region or self.region
        if key not in self._sessions:
            self._sessions[key] = Aws(*key)
        return self._sessions[key]

    def aws_at(self, location: str) -> "Aws | None":
        """The clients that reach a run's folder. One on this machine needs none."""
        return self.aws if location.startswith("s3://") else None

    @property
    def batch_stack(self) -> StackOutputs | None:
        """The stack that runs its jobs. None if this machine does, though a stack may be named to look in."""
        return self.stack_outputs if self.backend == "batch" else None

    @cached_property
    def stack_outputs(self) -> StackOutputs | None:
        """The stack's outputs, which are fetched on first use. None if the target has no stack."""
        if isinstance(self.outputs, StackOutputs):
            return self.outputs
        if self.outputs:
            return _parse(Path(self.outputs).read_bytes(), str(self.outputs))
        return _find(self.aws, self.stack) if self.stack else None


def _parse(content: bytes, source: str) -> StackOutputs:
    try:
        return StackOutputs.parse(json.loads(content), source)
    except ValueError:
        raise RankyardError(f"{source} is not JSON. Write it with: pulumi stack output --json --stack STACK") from None


def _find(aws: "Aws", name: str) -> StackOutputs:
    starts = [{"Key": "Name", "Option": "BeginsWith", "Values": ["/rankyard/"]}]
    found = aws.pages("ssm", "describe_parameters", "Parameters", ParameterFilters=starts, MaxResults=50)
    paths = [parameter["Name"].split("/") for parameter in found]
    stacks = [f"{path[2]}/{path[3]}" for path in paths if len(path) == 5 and path[4] == "outputs"]
    matches = sorted(stack for stack in stacks if name in (stack, stack.partition("/")[2]))
    if len(matches) > 1:
        raise RankyardError(f"Stack {name} is ambiguous: it could be {' or '.join(matches)}. Pass PROJECT/NAME.")
    if not matches:
        account = aws.client("sts").get_caller_identity()["Account"]
        raise RankyardError(
            f"There is no stack {name} in region {aws.region} of account {account}. "
            f"{did_you_mean(name, stacks)} Check --region and --profile, or bring it up: rankyard stack up {name}"
        )
    address = aws.client("ssm").get_parameter(Name=outputs_parameter(*matches[0].split("/")))["Parameter"]["Value"]
    folder, _, key = address.rpartition("/")
    if (content := S3Store(folder, aws.client("s3")).read(key)) is None:
        raise RankyardError(
            f"Stack {name}'s outputs are missing from {address}. "
            f"Run `pulumi up --refresh --stack {name.rpartition('/')[2]}`."
        )
    return _parse(content, f"Stack {name}'s outputs file")
