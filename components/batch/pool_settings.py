"""A Batch pool's settings, their checks against AWS, and the choice of its AMI and zone."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Literal, Self

import pulumi
from pydantic import Field, field_validator, model_validator

from ...runner.outputs import NodeShape
from ..config.errors import refuse
from ..config.inputs import OrOutput, is_known
from ..config.settings import GroupIds, Seconds, Variables, matching
from ..ec2.amis import look_up_ami
from ..ec2.disks import DiskSettings, disk_problems
from ..ec2.instance_types import (
    InstanceType,
    look_up_instance_type,
    part_of_a_gpu,
    unknown_instance_type,
    what_all_have,
)
from ..ecr.image import DefaultImage, ImageSettings, image_problems
from ..iam.access import AccessSettings, access_problems

CapacityReservation = Annotated[
    str,
    matching(
        r"cr-[0-9a-f]+|arn:[\w-]+:resource-groups:\S+",
        "a reservation is named by its id, like cr-0abc123, or by the ARN of a resource group",
    ),
]


BlockId = Annotated[
    str, matching(r"cr-[0-9a-f]+", "a Capacity Block is named by its reservation's id, like cr-0abc123")
]


class PoolSettings(DiskSettings):
    """Configures one Batch pool: its instances and their disks, its image, and what its jobs may reach."""

    instance_type: str = Field(description="The EC2 instance type. Each node has one instance to itself.")
    max_nodes: int = Field(2, ge=1, le=1000, description="The most nodes that run at once, over all jobs.")
    min_nodes: int = Field(0, ge=0, description="Nodes that stay up, and are billed, while no job runs.")
    spot: bool = Field(False, description="Use Spot instances. Each node is then a job, which the controller replaces.")
    other_instance_types: list[str] = Field(
        [], description="With `spot`: more types, with as many GPUs. Jobs are sized to fit the smallest."
    )
    fallback: list[str] = Field([], description="The pools that a run tries next, in order, when this has no nodes.")
    zone: OrOutput[str] | None = Field(
        None, description="The availability zone. Default: the first that offers the type, and it stays there."
    )
    image: ImageSettings = Field(ImageSettings(), description="The jobs' image. Default: rankyard's, for GPUs or CPUs.")
    environment: Variables = Field({}, description="Variables for every job. Batch drops empty ones.")
    access: AccessSettings = Field(AccessSettings(), description="Your data that jobs may use.")
    efa: bool = Field(False, description="Connect the nodes by Elastic Fabric Adapter, on all their network cards.")
    shared_folder: bool = Field(False, description="Mount the stack's EFS file system at $RANKYARD_SHARED_DIR.")
    shell: bool = Field(
        False, description="Allow `rankyard shell`, by ECS Exec, to those with the pool's shell policy."
    )
    capacity_reservation: OrOutput[CapacityReservation] | None = Field(
        None, description="An on-demand capacity reservation's id, or the ARN of a group of them. It needs `zone`."
    )
    capacity_block: OrOutput[BlockId] | None = Field(
        None, description="A Capacity Block that you have bought. It needs `zone`. Runs save before it ends."
    )
    placement_group: OrOutput[Literal[False] | str] | None = Field(
        None,
        description="Your own cluster placement group, such as a reservation's, or `false` for none. "
        "Default: a new one, except with `spot` or `capacityBlock`.",
    )
    security_group_ids: GroupIds = Field([], description="More security groups for the nodes, as a database may need.")
    stuck_timeout: Seconds | None = Field(
        None, description="Cancel a job that lacks capacity, or can never fit, after this long: 10m to 24h."
    )
    price_per_hour: float | None = Field(
        None, ge=0, description="Dollars for one node, for cost estimates. Default: AWS's price."
    )
    boot_time: Seconds = Field(
        300, ge=0, le=3600, description="What cost estimates add for each node to boot and pull its image."
    )

    @property
    def instance_types(self) -> list[str]:
        """`instance_type`, and then the others."""
        return list(dict.fromkeys([self.instance_type, *self.other_instance_types]))

    @property
    def makes_placement_group(self) -> bool:
        """Whether the pool gets a new one. It would make Spot scarcer, and a Capacity Block takes none."""
        return self.placement_group is None and not self.spot and not self.capacity_block

    @model_validator(mode="after")
    def _suits_its_market(self) -> Self:
        if self.min_nodes > self.max_nodes:
            raise ValueError(f"minNodes is {self.min_nodes}, but maxNodes is {self.max_nodes}. Raise that")
        if sum(map(bool, (self.spot, self.capacity_reservation, self.capacity_block))) > 1:
            raise ValueError("spot, capacityReservation and capacityBlock are three ways to get instances. Keep one")
        if self.other_instance_types and not self.spot:
            raise ValueError(
                "a multi-node job has one instance type, so otherInstanceTypes needs spot. "
                "Give each other type a pool, and name those under fallback"
            )
        if self.spot and self.efa:
            raise ValueError("efa is for Batch's multi-node jobs, which cannot run on Spot. Remove one")
        if self.capacity_block and self.placement_group:
            raise ValueError("a Capacity Block takes no placement group. Remove placementGroup")
        if len(set(self.fallback)) < len(self.fallback):
            raise ValueError("fallback names a pool twice, but each is tried once. Remove one")
        return self

    @field_validator("instance_type", "other_instance_types")
    @classmethod
    def _is_not_burstable(cls, types: str | list[str]) -> str | list[str]:
        if any(re.match(r"t\d", name) for name in ([types] if isinstance(types, str) else types)):
            raise ValueError("the T family is one that Batch does not take. Choose one like m6i.large")
        return types

    @field_validator("stuck_timeout")
    @classmethod
    def _batch_accepts(cls, seconds: int | None) -> int | None:
        if seconds is not None and not 600 <= seconds <= 86400:
            raise ValueError("the limit that Batch takes is from 10m to 24h. Write it like 1h")
        return seconds

    @field_validator("environment")
    @classmethod
    def _none_is_reserved(cls, variables: dict[str, str]) -> dict[str, str]:
        names = [] if isinstance(variables, pulumi.Output) else variables
        if reserved := [name for name in names if name.startswith(("AWS_BATCH", "RANKYARD_"))]:
            raise ValueError(f"{reserved[0]} starts with a prefix that Batch or rankyard keeps for itself. Rename it")
        return variables

    @field_validator("placement_group", mode="before")
    @classmethod
    def _true_is_the_default(cls, group: object) -> object:
        return {"true": None, "false": False}.get(str(group).lower(), group) if isinstance(group, bool | str) else group

    @model_validator(mode="after")
    def _suits_efa(self) -> Self:
        if self.efa and self.placement_group is False and not self.capacity_block:
            raise ValueError("efa is true, but EFA needs a placement group. Remove placementGroup, or efa")
        if self.efa and self.security_group_ids:
            raise ValueError(
                "with efa, Batch gives jobs the VPC's default security group and takes no other, so securityGroupIds "
                "would not reach them. Admit that group instead"
            )
        return self


def pool_problems(
    settings: PoolSettings, zones: Collection[str] | None, key: str, opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    """`zones` are the network's, if they are known, and `key` is where the settings stand, such as pools.gpu."""
    return [*instance_problems(settings, zones, key, opts), *image_problems(settings.image, f"{key}.image", opts)]


def choose_zone(
    settings: PoolSettings, instance: InstanceType, zones: Collection[str], key: str, deployed: str | None = None
) -> str:
    """A pool stays in the zone where it is `deployed` while it can, as a move replaces its instances."""
    refuse([f"{key}.{problem}" for problem in _zone_problems(settings, instance, zones)])
    usable = [zone for zone in instance.zones if zone in zones]
    return settings.zone or (deployed if deployed in usable else usable[0])


def pool_instance(types: list[InstanceType]) -> InstanceType:
    """What a job can count on, and the zones that offer all the types."""
    zones = tuple(zone for zone in types[0].zones if all(zone in each.zones for each in types))
    return replace(what_all_have(types), zones=zones)


def node_shape(instance: InstanceType, *, efa: bool) -> NodeShape:
    return NodeShape(
        instance_type=instance.name,
        vcpus=instance.vcpus,
        memory_mib=instance.memory_mib,
        gpus=instance.gpus,
        # Only a limit: it costs nothing until data loaders and NCCL fill it.
        shared_memory_mib=instance.memory_mib // 2,
        gaudis=instance.gaudis,
        efa_interfaces=instance.efa_interfaces if efa else 0,
        architecture=instance.architecture,
    )


def instance_problems(
    settings: PoolSettings, zones: Collection[str] | None, key: str, opts: pulumi.InvokeOptions | None
) -> list[str]:
    instance = look_up_instance_type(settings.instance_type, opts)
    if instance is None:
        # The disk is still checked, against the plain AMI, so that both faults are reported at once.
        ami = look_up_ami(settings.ami, gpu=False, opts=opts)
        disks = disk_problems(settings, ami, key, architecture=ami.architecture if ami else "amd64")
        return [unknown_instance_type(f"{key}.instanceType", settings.instance_type, opts), *disks]
    ami = look_up_ami(settings.ami, gpu=instance.gpus > 0, architecture=instance.architecture, opts=opts)
    others = {name: look_up_instance_type(name, opts) for name in settings.instance_types[1:]}
    found = [each for name, other in others.items() for each in _other_type_problems(name, other, instance, opts)]
    if zones is not None and is_known(settings.zone):
        found += _zone_problems(settings, pool_instance([instance, *filter(None, others.values())]), zones)
    problems = [f"{key}.{problem}" for problem in (*found, *_hardware_problems(settings, instance))]
    problems += disk_problems(settings, ami, key, architecture=instance.architecture)
    return problems + access_problems(settings.access, f"{key}.access")


def _other_type_problems(
    name: str, other: InstanceType | None, first: InstanceType, opts: pulumi.InvokeOptions | None
) -> list[str]:
    key = "otherInstanceTypes has one that"
    if other is None:
        return [unknown_instance_type(key, name, opts)]
    if (other.gpus, other.gaudis, other.architecture) != (first.gpus, first.gaudis, first.architecture):
        return [
            f"otherInstanceTypes has {name}, but every node needs the architecture of {first.name}, and as many GPUs. "
            "Give it a pool of its own."
        ]
    return part_of_a_gpu(key, other)


def _zone_problems(settings: PoolSettings, instance: InstanceType, zones: Collection[str]) -> list[str]:
    usable, types = [zone for zone in instance.zones if zone in zones], " with ".join(settings.instance_types)
    if not usable:
        offered = ", ".join(instance.zones)
        return [f"instanceType is {types}, but no private subnet is in its zones ({offered}). Add one there."]
    choices = f"Choose one of {', '.join(usable)}"
    if settings.zone and settings.zone not in usable:
        fault = f"it does not offer {types}" if settings.zone in zones else "no private subnet is there"
        return [f"zone is {settings.zone}, but {fault}. {choices}, or leave it out."]
    if (settings.capacity_reservation or settings.capacity_block) and not settings.zone:
        return ["zone is missing, but a capacity reservation is in one zone. Add the reservation's zone."]
    return []


def _hardware_problems(settings: PoolSettings, instance: InstanceType) -> list[str]:
    name, found = instance.name, part_of_a_gpu("instanceType", instance)
    if not instance.has_cluster_placement and (settings.placement_group or settings.makes_placement_group):
        found.append(
            f"instanceType is {name}, but it cannot join a cluster placement group. "
            "Set placementGroup: false, or choose one like m6i.large."
        )
    if settings.efa and not instance.efa_interfaces:
        found.append(f"efa is true, but {name} has no EFA. Remove it, or choose a size that has, like g5.8xlarge.")
    if instance.gaudis and not settings.has_own_ami:
        found.append(f"ami is missing, but {name} needs one with Gaudi's driver and Docker runtime. Name your own.")
    if instance.gaudis and not settings.image.is_own:
        found.append(f"image is rankyard's, but {name} needs Gaudi's software. Set image.name or image.dockerfile.")
    if name.startswith(("p3.", "p3dn.", "g3.", "g3s.")) and not settings.has_own_ami:
        found.append(
            f"ami is missing, but Batch's GPU AMI does not support {name}. Name your own, or use a newer type."
        )
    if instance.architecture != "amd64" and not settings.image.name:
        found.append(f"instanceType is {name}, which is arm64, but images are built for amd64. Set image.name.")
    return found


def default_image(settings: PoolSettings, opts: pulumi.InvokeOptions | None = None) -> DefaultImage:
    """Choose which of rankyard's Dockerfiles suits a pool.

    Args:
        settings: The pool's settings.
        opts: Pulumi's options for looking up the instance type.

    Returns:
        "gpu" if the instance type has NVIDIA GPUs, and otherwise "cpu".
    """
    instance = look_up_instance_type(settings.instance_type, opts)
    return "gpu" if instance and instance.gpus else "cpu"
