"""GPU instances for an ECS cluster: a launch template and an Auto Scaling group whose size ECS decides."""

from collections.abc import Mapping

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags, merged_tags
from ..config.errors import refuse
from ..ec2.disks import root_volume, template_name
from ..ec2.instance_types import InstanceType
from ..ec2.machine_image import machine_image
from ..ec2.user_data import user_data
from ..iam.policies import Account
from ..iam.role import Role
from ..iam.role_settings import RoleSettings
from ..vpc.subnets import ByZone, Subnets, with_zones
from .fleet_settings import FleetSettings, fleet_problems, smallest_instance

WARM_UP_SECONDS = 300  # From launch until an instance has loaded its driver and joined.
ANYWHERE = aws.ec2.SecurityGroupEgressArgs(protocol="-1", from_port=0, to_port=0, cidr_blocks=["0.0.0.0/0"])


class GpuFleet(Component):
    """An Auto Scaling group of instances that join an ECS cluster. A change to them rolls through the group.

    Args:
        name: The prefix of the resources' names.
        settings: The instances. Default: up to two g4dn.xlarge.
        cluster_name: The ECS cluster that they join.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets, as a list or by zone. Zones that lack the instance type are left out.
        roles: The permissions boundary and the path of its IAM roles.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        group: The Auto Scaling group, for a capacity provider to size.
        instance_role: The instances' IAM role.
        disk_gib: The size of the disk that holds images and containers: the root volume, or NVMe if Docker has it.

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
        subnets: Subnets,
        roles: RoleSettings | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "GpuFleet",
            name,
            tags,
            opts,
            roles,
            settings=settings,
            cluster_name=cluster_name,
            vpc_id=vpc_id,
            subnets=subnets,
        )
        self.settings = settings or FleetSettings()
        self._base_name = name
        refuse(fleet_problems(self.settings, subnets if isinstance(subnets, Mapping) else None, self.lookup()))
        instance = smallest_instance(self.settings, self.lookup())
        assert instance is not None
        self.instance = instance
        self.disk_gib = (instance.nvme_gib if self.settings.nvme == "docker" else 0) or self.settings.root_volume_gib

        account = Account.look_up(self.lookup())
        policies = ["service-role/AmazonEC2ContainerServiceforEC2Role", "AmazonSSMManagedInstanceCore"]
        # AWS's policy for Session Manager would also let an instance read every parameter in the account.
        reading = {
            "Action": ["ssm:GetParameter", "ssm:GetParameters"],
            "NotResource": f"arn:{account.partition}:ssm:*::*",
        }
        self.instance_role = Role(
            f"{name}-instance",
            "ec2",
            statements=[{"Effect": "Deny", **reading}],
            policy_arns=list(map(account.managed_policy, policies)),
            opts=self.child(),
        )
        # Nothing may connect to an instance: people use Session Manager, and tasks have their own interfaces.
        self.security_group = aws.ec2.SecurityGroup(
            name, vpc_id=vpc_id, description="Instances of an ECS fleet", egress=[ANYWHERE], opts=self.child()
        )
        self.launch_template = self._launch_template(instance, cluster_name)

        def usable(by_zone: ByZone) -> pulumi.Output[list[str]]:
            if not isinstance(subnets, Mapping):
                refuse(fleet_problems(self.settings, by_zone, self.lookup()))
            return pulumi.Output.all(*(subnet for zone, subnet in by_zone.items() if zone in instance.zones))

        self.group = self._group(with_zones(subnets, usable, self.lookup()))
        self.register_outputs({"autoScalingGroup": self.group.name})

    def _launch_template(self, instance: InstanceType, cluster_name: pulumi.Input[str]) -> aws.ec2.LaunchTemplate:
        settings = self.settings
        ami = machine_image(self, self._base_name, settings, instance)
        profile = aws.iam.InstanceProfile(self._base_name, role=self.instance_role.name, opts=self.child())
        agent = {"ECS_ENABLE_GPU_SUPPORT": "true"} if instance.gpus else {}
        if settings.spot:
            agent["ECS_ENABLE_SPOT_INSTANCE_DRAINING"] = "true"
        return aws.ec2.LaunchTemplate(
            template_name(self._base_name, settings),
            image_id=ami.id,
            instance_type=settings.instance_type,
            iam_instance_profile={"arn": profile.arn},
            vpc_security_group_ids=[self.security_group.id],
            block_device_mappings=[root_volume(settings, ami.root_device)],
            # One hop: the agent shares the host's network, and containers on a bridge get no answer.
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required", "http_put_response_hop_limit": 1},
            user_data=pulumi.Output.from_input(cluster_name).apply(
                lambda cluster: user_data(settings.nvme, {"ECS_CLUSTER": cluster} | agent)
            ),
            tag_specifications=self._volume_tags(),
            update_default_version=True,
            opts=self.child(),
        )

    def _group(self, subnets: pulumi.Output[list[str]]) -> aws.autoscaling.Group:
        # ECS adds its tag if it is missing, and the next `up` would take it away again.
        tags = merged_tags({"Name": self._base_name}, self._launch_tags(), {"AmazonECSManaged": "true"})
        # A refresh would not notice that $Latest had moved.
        version = self.launch_template.latest_version.apply(lambda number: str(int(number)))
        is_mixed = self.settings.spot or len(self.settings.instance_types) > 1
        return aws.autoscaling.Group(
            self._base_name,
            # No desired capacity: that is ECS's to set.
            min_size=self.settings.min_instances,
            max_size=self.settings.max_instances,
            vpc_zone_identifiers=subnets,
            launch_template=None if is_mixed else {"id": self.launch_template.id, "version": version},
            mixed_instances_policy=self._mixed_instances(version) if is_mixed else None,
            capacity_rebalance=self.settings.spot or None,  # A replacement starts as soon as an instance is at risk.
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
            tags=tags.apply(_propagated),
            opts=self.child(ignore_changes=["desiredCapacity"]),
        )

    def _mixed_instances(self, version: pulumi.Output[str]) -> aws.autoscaling.GroupMixedInstancesPolicyArgsDict:
        """The types have no weights, which ECS's scaling does not allow."""
        return {
            "launch_template": {
                "launch_template_specification": {"launch_template_id": self.launch_template.id, "version": version},
                "overrides": [{"instance_type": name} for name in self.settings.instance_types],
            },
            "instances_distribution": {
                "on_demand_allocation_strategy": "prioritized",
                "on_demand_base_capacity": 0,
                "on_demand_percentage_above_base_capacity": 0 if self.settings.spot else 100,
                "spot_allocation_strategy": "price-capacity-optimized",
            },
        }


def _propagated(tags: dict[str, str]) -> list[aws.autoscaling.GroupTagArgsDict]:
    return [{"key": key, "value": value, "propagate_at_launch": True} for key, value in tags.items()]
