"""An ECS cluster whose capacity provider grows and shrinks a GPU fleet to fit its tasks."""

import pulumi
import pulumi_aws as aws

from ...runner.outputs import ClusterOutputs
from ..component import Component, Tags, depending_on
from ..iam.role_settings import RoleSettings
from ..vpc.subnets import Subnets
from .fleet import WARM_UP_SECONDS, GpuFleet
from .fleet_settings import FleetSettings


class Cluster(Component):
    """An ECS cluster with a `GpuFleet`, and the capacity provider that sizes the fleet to fit the cluster's tasks.

    Args:
        name: The prefix of the resources' names.
        settings: The fleet's instances. Default: up to two g4dn.xlarge.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets for instances, as a list or by zone.
        roles: The permissions boundary and the path of its IAM roles.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        cluster: The ECS cluster.
        fleet: The cluster's instances.
        capacity_provider_name: For a service. Whatever uses it is created after the cluster has the provider, and
            is deleted before the cluster loses it.
        outputs: The cluster's names, for `PublishedOutputs`.

    Raises:
        SettingsError: The fleet's instances could not launch.
    """

    outputs: pulumi.Output[ClusterOutputs]

    def __init__(
        self,
        name: str,
        settings: FleetSettings | None = None,
        *,
        vpc_id: pulumi.Input[str],
        subnets: Subnets,
        roles: RoleSettings | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Cluster", name, tags, opts, roles, settings=settings, vpc_id=vpc_id, subnets=subnets)
        self.cluster = aws.ecs.Cluster(
            name, settings=[{"name": "containerInsights", "value": "enabled"}], opts=self.child()
        )
        self.fleet = GpuFleet(
            f"{name}-fleet",
            settings,
            cluster_name=self.cluster.name,
            vpc_id=vpc_id,
            subnets=subnets,
            tags=self.tags,
            opts=self.child(),
        )
        self.capacity_provider = aws.ecs.CapacityProvider(
            f"capacity-{name}",  # Its name may not start with aws, ecs or fargate, as `name` might.
            auto_scaling_group_provider={
                "auto_scaling_group_arn": self.fleet.group.arn,
                "managed_termination_protection": "ENABLED",
                "managed_draining": "ENABLED",
                "managed_scaling": {
                    "status": "ENABLED",
                    "target_capacity": 100,  # No idle GPUs.
                    "instance_warmup_period": WARM_UP_SECONDS,
                },
            },
            opts=self.child(),
        )
        link = aws.ecs.ClusterCapacityProviders(
            name,
            cluster_name=self.cluster.name,
            capacity_providers=[self.capacity_provider.name],
            default_capacity_provider_strategies=[{"capacity_provider": self.capacity_provider.name, "weight": 1}],
            opts=self.child(),
        )
        self.capacity_provider_name = depending_on(self.capacity_provider.name, link)
        self.outputs = pulumi.Output.all(
            name=self.cluster.name,
            capacity_provider=self.capacity_provider_name,
            auto_scaling_group=self.fleet.group.name,
            instance_role_arn=self.fleet.instance_role.arn,
            security_group_id=self.fleet.security_group.id,
            disk_gib=self.fleet.disk_gib,
            gpus=self.fleet.instance.gpus,
            architecture=self.fleet.instance.architecture,
        ).apply(lambda names: ClusterOutputs(**names))
        self.register_outputs({"name": self.cluster.name, "capacityProvider": self.capacity_provider_name})
