"""What an instance type has, and where it is offered."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pulumi
import pulumi_aws as aws

from ..look_ups import once


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    nominal_memory_mib: int
    gpus: int = 0  # NVIDIA's, the only ones that ECS and Batch schedule.
    gaudis: int = 0
    architecture: str = "amd64"
    efa_interfaces: int = 0
    nvme_gib: int = 0
    has_cluster_placement: bool = True
    zones: tuple[str, ...] = ()
    has_part_of_a_gpu: bool = False

    @property
    def memory_mib(self) -> int:
        """What containers can be given. The kernel and the ECS agent keep some of the nominal amount."""
        return self.nominal_memory_mib * 9 // 10


def look_up_instance_type(name: str, opts: pulumi.InvokeOptions | None = None) -> InstanceType | None:
    """None if no zone of the region offers it."""
    offers = once(aws.ec2.get_instance_type_offerings)(
        filters=[{"name": "instance-type", "values": [name]}], location_type="availability-zone", opts=opts
    )
    if name not in offers.instance_types:
        return None
    found = once(aws.ec2.get_instance_type)(instance_type=name, opts=opts)
    devices = found.gpuses or []
    return InstanceType(
        name=name,
        vcpus=int(found.default_vcpus),
        nominal_memory_mib=int(found.memory_size),
        gpus=sum(int(device.count) for device in devices if device.manufacturer == "NVIDIA"),
        gaudis=sum(int(device.count) for device in devices if device.manufacturer == "Habana"),
        architecture="amd64" if "x86_64" in found.supported_architectures else "arm64",
        efa_interfaces=int(found.efa_maximum_interfaces or 1) if found.efa_supported else 0,
        nvme_gib=int(found.total_instance_storage or 0) * 1000**3 // 1024**3,
        has_cluster_placement="cluster" in (found.supported_placement_strategies or []),
        zones=tuple(sorted(offers.locations)),
        has_part_of_a_gpu=any(device.manufacturer == "NVIDIA" and not device.count for device in devices),
    )


def what_all_have(types: Sequence[InstanceType]) -> InstanceType:
    """The smallest of them, with no more of anything than any has. Its zones are that type's."""
    return replace(
        min(types, key=lambda each: (each.gpus, each.nominal_memory_mib, each.vcpus)),
        vcpus=min(each.vcpus for each in types),
        nominal_memory_mib=min(each.nominal_memory_mib for each in types),
        nvme_gib=min(each.nvme_gib for each in types),
    )


def part_of_a_gpu(key: str, instance: InstanceType) -> list[str]:
    if not instance.has_part_of_a_gpu:
        return []
    return [
        f"{key} is {instance.name}, which has part of a GPU, but ECS and Batch give out only whole ones. "
        "Choose a type like g6.xlarge."
    ]


def unknown_instance_type(key: str, name: str, opts: pulumi.InvokeOptions | None = None) -> str:
    """The sentence for a type that `look_up_instance_type` did not find."""
    nearest = difflib.get_close_matches(
        name.lower(), once(aws.ec2.get_instance_type_offerings)(opts=opts).instance_types, 1
    )
    way_out = f"Did you mean {nearest[0]}?" if nearest else "Choose another type, or another region."
    return f"{key} is {name}, but {once(aws.get_region)(opts=opts).region} offers no such instance type. {way_out}"
