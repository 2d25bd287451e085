"""GPU instances for an ECS cluster: a launch template and an Auto Scaling group whose size ECS decides."""

from collections.abc import Collection, Mapping
from typing import Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, model_validator

from ..component import Component, Tags
from ..ec2.amis import Ami, look_up_ami
from ..ec2.disks import DiskSettings, disk_problems, root_volume, template_name
from ..ec2.instance_types import InstanceType, look_up_instance_type, unknown_instance_type
from ..ec2.user_data import user_data
from ..iam.policies import Account
from ..iam.role import Role
from ..settings import refuse

WARM_UP_SECONDS = 300  # From launch until an instance has loaded its driver and joined.
ANYWHERE = aws.ec2.SecurityGroupEgressArgs(protocol="-1", from_port=0, to_port=0, cidr_blocks=["0.0.0.0/0"])


class FleetSettings(DiskSettings):
    """Configures the instances of an ECS cluster: their type, their disks, and how many there may be."""

    instance_type: str = Field("g4dn.xlarge", description="The EC2 instance type.")
    min_instances: int = Field(0, ge=0, description="Instances that stay, and are billed, with no task to run.")
    max_instances: int = Field(
        2, ge=1, description="The most instances. A service needs room for its tasks twice over."
    )

    @model_validator(mode="after")
    def _min_is_not_above_max(self) -> Self:
        if self.min_instances > self.max_instances:
            raise ValueError(
                f"minInstances is {self.min_instances}, but maxInstances is {self.max_instances}. Raise that"
            )
        return self


def fleet_problems(
    settings: FleetSettings, zones: Collection[str], opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    """All that would keep the fleet's instances from launching. `zones` are those with a private subnet."""
    instance = look_up_instance_type(settings.instance_type, opts)
    if instance is None:
        # The disk is still checked, so that both faults are reported at once.
        ami = look_up_ami(settings.ami, gpu=True, opts=opts)
        disks = disk_problems(settings, ami, "fleet", architecture=ami.architecture if ami else "amd64")
        return [unknown_instance_type("fleet.instanceType", settings.instance_type, opts), *disks]
    found = disk_problems(settings, _ami(settings, instance, opts), "fleet", architecture=instance.architecture)
    if not set(zones) & set(instance.zones):
        found.append(
            f"fleet.instanceType is {instance.name}, but no private subnet is in its zones "
            f"({', '.join(instance.zones)}). Add one there, or choose another type."
        )
    return found


def _ami(settings: FleetSettings, instance: InstanceType, opts: pulumi.InvokeOptions | None) -> Ami | None:
    return look_up_ami(settings.ami, gpu=instance.gpus > 0, architecture=instance.architecture, opts=opts)


class GpuFleet(Component):
    """An Auto Scaling group of instances that join an ECS cluster. A change to them rolls through the group.

    Args:
        name: The prefix of the resources' names.
        settings: The instances. Default: up to two g4dn.xlarge.
        cluster_name: The ECS cluster that they join.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets, by zone. Zones that lack the instance type are left out.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        group: The Auto Scaling group, for a capacity provider to size.
        instance_role: The instances' IAM role.

    Raises:
        SettingsError: The instances could not launch, because of their type, AMI, disks or zones.
    """

    def __init__(
        self,
        name: str,
        settings: FleetSettings | None = None,
        *,
        cluster_name: pulumi.Input[str],
        vpc_id: pulumi.Input[str],
        subnets: Mapping[str, pulumi.Input[str]],
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("GpuFleet", name, tags, opts)
        self.settings = settings or FleetSettings()
        self._base_name = name
        refuse(fleet_problems(self.settings, subnets, self.lookup()))
        instance = look_up_instance_type(self.settings.instance_type, self.lookup())
        assert instance is not None

        account = Account.look_up(self.lookup())
        policies = ["service-role/AmazonEC2ContainerServiceforEC2Role", "AmazonSSMManagedInstanceCore"]
        self.instance_role = Role(
            f"{name}-instance", "ec2", policy_arns=list(map(account.managed_policy, policies)), opts=self.child()
        )
        # Nothing may connect to an instance: people use Session Manager, and tasks have their own interfaces.
        self.security_group = aws.ec2.SecurityGroup(
            name, vpc_id=vpc_id, description="Instances of an ECS fleet", egress=[ANYWHERE], opts=self.child()
        )
        self.launch_template = self._launch_template(instance, cluster_name)
        self.group = self._group([subnet for zone, subnet in subnets.items() if zone in instance.zones])
        self.register_outputs({"autoScalingGroup": self.group.name})

    def _pinned_ami(self, ami: Ami, instance: InstanceType) -> pulumi.Output[str]:
        """AWS's AMI as it was at the first `up`, so that their next release does not roll the fleet unasked."""
        kind = "gpu" if instance.gpus else instance.architecture
        return aws.ssm.Parameter(
            f"{self._base_name}-ami-{kind}",
            type="String",
            description="The AMI that this fleet stays on until its ami setting names another",
            insecure_value=ami.id,
            opts=self.child(ignore_changes=["insecureValue"]),
        ).insecure_value

    def _launch_template(self, instance: InstanceType, cluster_name: pulumi.Input[str]) -> aws.ec2.LaunchTemplate:
        settings = self.settings
        ami = _ami(settings, instance, self.lookup())
        assert ami is not None
        profile = aws.iam.InstanceProfile(self._base_name, role=self.instance_role.name, opts=self.child())
        gpu_support = {"ECS_ENABLE_GPU_SUPPORT": "true"} if instance.gpus else {}
        return aws.ec2.LaunchTemplate(
            template_name(self._base_name, settings),
            image_id=settings.ami or self._pinned_ami(ami, instance),
            instance_type=instance.name,
            iam_instance_profile={"arn": profile.arn},
            vpc_security_group_ids=[self.security_group.id],
            block_device_mappings=[root_volume(settings, ami)],
            # One hop: the agent shares the host's network, and containers on a bridge get no answer.
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required", "http_put_response_hop_limit": 1},
            user_data=pulumi.Output.from_input(cluster_name).apply(
                lambda cluster: user_data(settings.nvme, {"ECS_CLUSTER": cluster} | gpu_support)
            ),
            tag_specifications=[{"resource_type": "volume", "tags": self.tags}] if self.tags else None,
            update_default_version=True,
            opts=self.child(),
        )

    def _group(self, subnets: list[pulumi.Input[str]]) -> aws.autoscaling.Group:
        # ECS adds its tag if it is missing, and the next `up` would take it away again.
        tags = {"Name": self._base_name, **self.tags, "AmazonECSManaged": "true"}
        return aws.autoscaling.Group(
            self._base_name,
            # No desired capacity: that is ECS's to set.
            min_size=self.settings.min_instances,
            max_size=self.settings.max_instances,
            vpc_zone_identifiers=subnets,
            launch_template={
                "id": self.launch_template.id,
                # A refresh would not notice that $Latest had moved.
                "version": self.launch_template.latest_version.apply(lambda number: str(int(number))),
            },
            protect_from_scale_in=True,
            force_delete=True,  # Or a destroy waits for ever on protected instances.
            instance_refresh={
                "strategy": "Rolling",
                "preferences": {
                    # Launch first, then drain and terminate.
                    "min_healthy_percentage": 100,
                    "max_healthy_percentage": 200,
                    "instance_warmup": str(WARM_UP_SECONDS),
                    "scale_in_protected_instances": "Refresh",
                    "skip_matching": True,
                },
            },
            tags=[{"key": key, "value": value, "propagate_at_launch": True} for key, value in tags.items()],
            opts=self.child(ignore_changes=["desiredCapacity"]),
        )
