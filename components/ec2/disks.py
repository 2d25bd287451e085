"""The root volume and instance NVMe: one set of settings for the fleet and for Batch pools."""

from typing import Annotated, Literal

import pulumi
import pulumi_aws as aws
from pydantic import Field

from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, KmsKeyArn, matching
from .amis import LATEST, Ami

AmiId = Annotated[
    str, matching(rf"ami-[0-9a-f]{{8,17}}|{LATEST}", "an AMI is latest, or an id like ami-0123456789abcdef0")
]
NvmeUse = Literal["scratch", "docker", "none"]
DEFAULT_ROOT_GIB = 200
_GP3_BASE_IOPS, _GP3_BASE_THROUGHPUT = 3000, 125
GPU_POOL_THROUGHPUT = 500  # Each cold node unpacks some 15 GiB of image while its GPUs are paid for.
_MOST_GIB = {"gp3": 65536, "gp2": 16384, "io1": 16384, "io2": 65536}
# The fewest IOPS, the most, and the most for each GiB.
_IOPS = {"gp3": (_GP3_BASE_IOPS, 80000, 500), "io1": (100, 64000, 50), "io2": (100, 256000, 1000)}


class DiskSettings(ComponentSettings):
    """Configures an instance's AMI, its root volume and the use of its NVMe disks."""

    ami: OrOutput[AmiId] | None = Field(
        None,
        description="Your own AMI, with Docker and the ECS agent; or `latest`, for AWS's newest at each `up`. "
        "Default: AWS's ECS AMI on Amazon Linux 2023, as it was when first used.",
    )
    root_volume_gib: int = Field(DEFAULT_ROOT_GIB, ge=1, description="The size of the encrypted root volume.")
    root_volume_type: Literal["gp3", "gp2", "io1", "io2"] = Field("gp3", description="Its EBS volume type.")
    root_volume_iops: int | None = Field(None, description="Its IOPS. Default for gp3: 3000. io1 and io2 need it.")
    root_volume_throughput: int | None = Field(
        None,
        ge=_GP3_BASE_THROUGHPUT,
        le=2000,
        description="Its MiB/s, for gp3. Default: 125, or 500 in a pool with GPUs unless `nvme` is `docker`.",
    )
    root_volume_kms_key: OrOutput[KmsKeyArn] | None = Field(
        None,
        description="The ARN of its KMS key, whose policy must admit Auto Scaling's role. Default: EBS's own key.",
    )
    nvme: NvmeUse = Field(
        "scratch", description="What instance NVMe is for: `scratch`, `docker` (images and containers) or `none`."
    )

    @property
    def has_own_ami(self) -> bool:
        """Whether the AMI is the user's, and not one of AWS's for ECS."""
        return self.ami not in (None, LATEST)


def disk_problems(disks: DiskSettings, ami: Ami | None, key: str, *, architecture: str = "amd64") -> list[str]:
    """All that would make an instance fail to launch. `key` is where the settings stand, such as pools.gpu."""
    found = [*_ami_problems(disks, ami, architecture), *_volume_problems(disks)]
    return [f"{key}.{problem}" for problem in found]


def _ami_problems(disks: DiskSettings, ami: Ami | None, architecture: str) -> list[str]:
    if ami is None and not disks.has_own_ami:
        return [f"ami is missing, and AWS has no ECS AMI for GPUs on {architecture}. Name your own."]
    if ami is None:
        return [f"ami is {disks.ami}, but this account sees no such AMI in this region. Copy it here, or leave it out."]
    found = []
    if ami.architecture != architecture:
        found.append(f"ami is built for {ami.architecture}, but the instance type is {architecture}. Choose another.")
    if disks.root_volume_gib < ami.root_gib:
        default = f", or leave it out for {DEFAULT_ROOT_GIB}" if ami.root_gib <= DEFAULT_ROOT_GIB else ""
        found.append(
            f"rootVolumeGiB is {disks.root_volume_gib}, but the image needs {ami.root_gib}. Raise it{default}."
        )
    return found


def _volume_problems(disks: DiskSettings) -> list[str]:
    kind, size = disks.root_volume_type, disks.root_volume_gib
    iops, throughput = disks.root_volume_iops, disks.root_volume_throughput
    found = []
    if size > _MOST_GIB[kind]:
        found.append(f"rootVolumeGiB is {size}, but a {kind} volume holds at most {_MOST_GIB[kind]}. Lower it.")
    if iops is None and kind in ("io1", "io2"):
        found.append(f"rootVolumeIops is missing, but an {kind} volume needs it. Add it, or use gp3.")
    elif iops is not None and kind == "gp2":
        found.append(f"rootVolumeIops is {iops}, but a gp2 volume's follow from its size. Leave it out, or use gp3.")
    elif iops is not None:
        fewest, most, each_gib = _IOPS[kind]
        most = max(fewest, min(most, each_gib * size))
        if not fewest <= iops <= most:
            found.append(f"rootVolumeIops is {iops}, but {size} GiB of {kind} takes {fewest} to {most}. Change it.")
    if throughput is not None and kind != "gp3":
        found.append(f"rootVolumeThroughput is {throughput}, but only gp3 takes one. Leave it out, or use gp3.")
    elif throughput is not None and 4 * throughput > (iops or _GP3_BASE_IOPS):
        found.append(
            f"rootVolumeThroughput is {throughput}, but a MiB/s needs 4 IOPS. Set rootVolumeIops to {4 * throughput}."
        )
    return found


def template_name(name: str, disks: DiskSettings) -> str:
    """The launch template's resource name, which differs by volume type so that a change of type makes a new one.

    In a new version of the same one, the provider would keep gp3's throughput, and no instance could launch.
    """
    return name if disks.root_volume_type == "gp3" else f"{name}-{disks.root_volume_type}"


def root_volume(
    disks: DiskSettings, device: pulumi.Input[str], default_throughput: int | None = None
) -> aws.ec2.LaunchTemplateBlockDeviceMappingArgs:
    """The root volume's mapping. It names the AMI's own device, as any other would add a disk that nothing mounts."""
    iops, throughput = disks.root_volume_iops, disks.root_volume_throughput
    if disks.root_volume_type == "gp3":
        # The provider keeps the last value of a setting that is left out, so spell out the defaults.
        iops, throughput = iops or _GP3_BASE_IOPS, throughput or default_throughput or _GP3_BASE_THROUGHPUT
    return aws.ec2.LaunchTemplateBlockDeviceMappingArgs(
        device_name=device,
        ebs=aws.ec2.LaunchTemplateBlockDeviceMappingEbsArgs(
            volume_size=disks.root_volume_gib,
            volume_type=disks.root_volume_type,
            iops=iops,
            throughput=throughput,
            encrypted="true",
            kms_key_id=disks.root_volume_kms_key,
            delete_on_termination="true",
        ),
    )
