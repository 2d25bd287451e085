"""The AMI that a pool's or the fleet's instances boot from."""

from typing import NamedTuple

import pulumi
import pulumi_aws as aws

from ..component import Component
from ..config.errors import refuse
from ..config.inputs import when_known
from .amis import Ami, look_up_ami
from .disks import DiskSettings, disk_problems
from .instance_types import InstanceType


class MachineImage(NamedTuple):
    id: pulumi.Output[str]
    root_device: pulumi.Output[str]


def machine_image(owner: Component, name: str, disks: DiskSettings, instance: InstanceType) -> MachineImage:
    """With no `ami` it is AWS's as it was at the first `up`, so that their next release replaces nothing unasked."""

    def checked(wanted: str | None) -> Ami:
        ami = look_up_ami(wanted, gpu=instance.gpus > 0, architecture=instance.architecture, opts=owner.lookup())
        refuse(disk_problems(disks.model_copy(update={"ami": wanted}), ami, name, architecture=instance.architecture))
        assert ami is not None
        return ami

    ami = when_known(disks.ami, checked)
    ami_id = ami.apply(lambda known: known.id)
    if disks.ami is None:
        ami_id = aws.ssm.Parameter(
            f"{name}-ami-{'gpu' if instance.gpus else instance.architecture}",
            type="String",
            description="The AMI that these instances stay on until their ami setting names another",
            insecure_value=ami_id,
            opts=owner.child(ignore_changes=["insecureValue"]),
        ).insecure_value
    return MachineImage(ami_id, ami.apply(lambda known: known.root_device))
