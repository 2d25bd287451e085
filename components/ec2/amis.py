"""Finds an AMI, and what it demands of the root volume."""

from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from ..config.inputs import is_known
from ..look_ups import once

LATEST = "latest"
_RECOMMENDED = "/aws/service/ecs/optimized-ami/amazon-linux-2023/{}recommended/image_id"


@dataclass(frozen=True)
class Ami:
    id: str
    root_device: str
    root_gib: int  # The size of its snapshot. A smaller root volume fails at launch.
    architecture: str  # As Docker says it: amd64 or arm64.


def recommended_parameter(*, gpu: bool, architecture: str) -> str | None:
    """The SSM parameter that names AWS's current ECS AMI. AWS publishes none for GPUs on arm64."""
    if architecture == "arm64":
        return None if gpu else _RECOMMENDED.format("arm64/")
    return _RECOMMENDED.format("gpu/" if gpu else "")


def look_up_ami(
    ami: str | None, *, gpu: bool, architecture: str = "amd64", opts: pulumi.InvokeOptions | None = None
) -> Ami | None:
    """The AMI with this id, or else AWS's current ECS AMI for such an instance. None if there is no such AMI."""
    if ami is None or ami == LATEST or not is_known(ami):  # An Output is checked once it is known.
        parameter = recommended_parameter(gpu=gpu, architecture=architecture)
        if parameter is None:
            return None
        ami = once(aws.ssm.get_parameter)(name=parameter, opts=opts).value
    try:
        found = once(aws.ec2.get_ami)(
            filters=[{"name": "image-id", "values": [ami]}], include_deprecated=True, opts=opts
        )
    except Exception as error:  # Pulumi raises no narrower type.
        if "no results" in str(error):
            return None
        raise
    root_disks = [disk for disk in found.block_device_mappings if disk.device_name == found.root_device_name]
    root_gib = int(root_disks[0].ebs["volume_size"]) if root_disks else 0
    return Ami(ami, found.root_device_name, root_gib, found.architecture.replace("x86_64", "amd64"))
