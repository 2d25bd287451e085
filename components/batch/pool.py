"""A pool of identical nodes for multi-node jobs on AWS Batch. It scales to zero."""

import json
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.outputs import PoolOutputs
from ..component import Component, Tags
from ..ec2.disks import root_volume, template_name
from ..ec2.user_data import SCRATCH_FOLDER, user_data
from ..iam.access import access_statements
from ..iam.policies import Account, Statement, describe_nodes, job_statements, mount_file_system, read_secrets, use_keys
from ..iam.role import Role
from ..settings import refuse
from .job_definition import SHARED_IN_CONTAINER, NodeContainer, node_properties
from .pool_settings import PoolSettings, choose_placement, node_shape

# How long an update of the instances lets running jobs go on: the most that the provider accepts.
UPDATE_GRACE_MINUTES = 360
_STUCK_REASONS = (
    "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY",
    "MISCONFIGURATION:COMPUTE_ENVIRONMENT_MAX_RESOURCE",
    "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT",
)


class BatchPool(Component):
    """A Batch compute environment in one zone, with its job queue, multi-node job definition and roles.

    Args:
        name: The prefix of the resources' names.
        settings: The instances, their disks, and what jobs may reach.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets to choose from, by zone.
        image: The jobs' image, pinned by digest. It is used instead of `settings.image`: see `Images.reference`.
        bucket: The name of the bucket that holds runs.
        log_group: The name of the log group that jobs write to.
        bucket_kms_key: The ARN of the bucket's KMS key, if it has one.
        secrets_prefix: Jobs may read the secrets and parameters whose names start so. Default: none.
        file_system_id: The EFS file system to mount, which `settings.shared_folder` needs.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        outputs: What a submitter needs to know of the pool, for `PublishedOutputs`.

    Raises:
        SettingsError: The instances could not launch or run jobs, or a shared folder has no `file_system_id`.
    """

    outputs: pulumi.Output[PoolOutputs]

    def __init__(
        self,
        name: str,
        settings: PoolSettings,
        *,
        vpc_id: pulumi.Input[str],
        subnets: Mapping[str, pulumi.Input[str]],
        image: pulumi.Input[str],
        bucket: pulumi.Input[str],
        log_group: pulumi.Input[str],
        bucket_kms_key: str | None = None,
        secrets_prefix: str | None = None,
        file_system_id: pulumi.Input[str] | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("BatchPool", name, tags, opts)
        if settings.shared_folder and file_system_id is None:
            refuse([f"{name}.sharedFolder is true, but the pool has no file_system_id. Pass a SharedFolder's."])
        self.settings = settings
        self._base_name = name
        self._account = Account.look_up(self.lookup())
        self._placement = choose_placement(settings, subnets, name, self.lookup())
        self._node = node_shape(self._placement.instance, efa=settings.efa)
        self._subnet = subnets[self._placement.zone]
        self._file_system_id = file_system_id if settings.shared_folder else None
        self._scratch_gib = self._placement.instance.nvme_gib if settings.nvme == "scratch" else 0

        self.security_group = self._security_group(vpc_id)
        self.launch_template = self._launch_template()
        self.compute_environment = self._compute_environment()
        self.queue = self._queue()
        self.job_role = self._job_role(bucket, bucket_kms_key, secrets_prefix)
        self.execution_role = self._role_with_managed_policy(
            "execution", "ecs-tasks", "AmazonECSTaskExecutionRolePolicy"
        )
        self.job_definition = self._job_definition(image, log_group)
        self.outputs = self._outputs(image, vpc_id)
        self.register_outputs({"queue": self.queue.name, "jobDefinition": self.job_definition.name})

    def _security_group(self, vpc_id: pulumi.Input[str]) -> aws.ec2.SecurityGroup:
        # EFA's traffic is not IP, so only a rule that names the group itself lets it out.
        peers: Any = {"protocol": "-1", "from_port": 0, "to_port": 0, "self": True}
        internet: Any = {"protocol": "-1", "from_port": 0, "to_port": 0, "cidr_blocks": ["0.0.0.0/0"]}
        return aws.ec2.SecurityGroup(
            self._base_name,
            vpc_id=vpc_id,
            description="Nodes of one Batch pool",
            ingress=[peers],
            egress=[peers | internet],
            opts=self.child(),
        )

    def _launch_template(self) -> aws.ec2.LaunchTemplate:
        interfaces: list[aws.ec2.LaunchTemplateNetworkInterfaceArgsDict] = [
            {
                "interface_type": "efa",
                "network_card_index": card,
                "device_index": min(card, 1),
                "security_groups": [self.security_group.id],
                "delete_on_termination": "true",
            }
            for card in range(self._node.efa_interfaces)
        ]
        return aws.ec2.LaunchTemplate(
            template_name(self._base_name, self.settings),
            block_device_mappings=[root_volume(self.settings, self._placement.ami)],
            user_data=user_data(self.settings.nvme),
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required"},
            network_interfaces=interfaces,
            capacity_reservation_specification=_reservation(self.settings.capacity_reservation),
            tag_specifications=[{"resource_type": "volume", "tags": self.tags}] if self.tags else None,
            update_default_version=True,
            opts=self.child(),
        )

    def _compute_environment(self) -> aws.batch.ComputeEnvironment:
        settings, name = self.settings, self._base_name
        self.instance_role = self._role_with_managed_policy("instance", "ec2", "AmazonEC2ContainerServiceforEC2Role")
        profile = aws.iam.InstanceProfile(name, role=self.instance_role.name, opts=self.child())
        group = settings.placement_group or aws.ec2.PlacementGroup(name, strategy="cluster", opts=self.child()).name
        image_type = "ECS_AL2023_NVIDIA" if self._node.gpus else "ECS_AL2023"
        # With this strategy and no service role, Batch changes the instances in place.
        return aws.batch.ComputeEnvironment(
            name,
            type="MANAGED",
            compute_resources={
                "type": "EC2",
                "allocation_strategy": "BEST_FIT_PROGRESSIVE",
                "instance_types": [settings.instance_type],
                "min_vcpus": 0,
                "max_vcpus": settings.max_nodes * self._node.vcpus,
                "instance_role": profile.arn,
                "subnets": [self._subnet],
                # Batch refuses groups here when the template has interfaces.
                "security_group_ids": [] if settings.efa else [self.security_group.id],
                "placement_group": group,
                "ec2_configurations": [{"image_type": image_type, "image_id_override": settings.ami}],
                "launch_template": {
                    "launch_template_id": self.launch_template.id,
                    # Batch would not notice that $Latest had moved.
                    "version": self.launch_template.latest_version.apply(lambda number: str(int(number))),
                },
                "tags": {"Name": name} | self.tags,
            },
            update_policy={"terminate_jobs_on_update": False, "job_execution_timeout_minutes": UPDATE_GRACE_MINUTES},
            opts=self.child(),
        )

    def _queue(self) -> aws.batch.JobQueue:
        seconds = self.settings.stuck_timeout
        limits: list[aws.batch.JobQueueJobStateTimeLimitActionArgsDict] | None = None
        if seconds:
            limits = [
                {"state": "RUNNABLE", "action": "CANCEL", "reason": reason, "max_time_seconds": seconds}
                for reason in _STUCK_REASONS
            ]
        return aws.batch.JobQueue(
            self._base_name,
            state="ENABLED",
            priority=1,
            compute_environment_orders=[{"order": 1, "compute_environment": self.compute_environment.arn}],
            job_state_time_limit_actions=limits,
            opts=self.child(),
        )

    def _role_with_managed_policy(self, purpose: str, service: str, policy: str) -> Role:
        arn = self._account.managed_policy(f"service-role/{policy}")
        return Role(f"{self._base_name}-{purpose}", service, policy_arns=[arn], opts=self.child())

    def _job_role(self, bucket: pulumi.Input[str], kms_key: str | None, secrets_prefix: str | None) -> Role:
        account, access = self._account, self.settings.access

        def statements(known: dict[str, Any]) -> list[Statement]:
            granted = [*job_statements(known["bucket"], account), *describe_nodes(), *use_keys([kms_key])]
            if secrets_prefix:
                granted += read_secrets(secrets_prefix, account)
            if known["file_system"]:
                granted += mount_file_system(known["file_system"], account)
            return granted + access_statements(access, account)

        granted = pulumi.Output.all(bucket=bucket, file_system=self._file_system_id).apply(statements)
        return Role(
            f"{self._base_name}-job", "ecs-tasks", statements=granted, policy_arns=access.policies, opts=self.child()
        )

    def _job_definition(self, image: pulumi.Input[str], log_group: pulumi.Input[str]) -> aws.batch.JobDefinition:
        def properties(known: dict[str, Any]) -> str:
            container = NodeContainer(
                node=self._node,
                region=self._account.region,
                log_prefix=self._base_name,
                environment=self.settings.environment,
                host_scratch=SCRATCH_FOLDER if self._scratch_gib else None,
                **known,
            )
            return json.dumps(node_properties(container))

        known = pulumi.Output.all(
            image=image,
            log_group=log_group,
            job_role_arn=self.job_role.arn,
            execution_role_arn=self.execution_role.arn,
            file_system_id=self._file_system_id,
        )
        return aws.batch.JobDefinition(
            self._base_name, type="multinode", node_properties=known.apply(properties), opts=self.child()
        )

    def _outputs(self, image: pulumi.Input[str], vpc_id: pulumi.Input[str]) -> pulumi.Output[PoolOutputs]:
        settings = self.settings
        group = self.security_group.id
        if settings.efa:  # A task takes the compute environment's groups, and with none the VPC's default group.
            group = aws.ec2.get_security_group_output(vpc_id=vpc_id, name="default", opts=self.lookup()).id
        docker_nvme_gib = self._placement.instance.nvme_gib if settings.nvme == "docker" else 0
        known = pulumi.Output.all(
            image=image,
            queue=self.queue.name,
            # A bare name means the newest revision, where an ARN would go stale.
            job_definition=self.job_definition.name,
            compute_environment=self.compute_environment.name,
            subnet_ids=[self._subnet],
            security_group_ids=[group],
            job_role_arn=self.job_role.arn,
            execution_role_arn=self.execution_role.arn,
        )
        return known.apply(
            lambda names: PoolOutputs(
                node=self._node,
                disk_gib=docker_nvme_gib or settings.root_volume_gib,
                scratch_gib=self._scratch_gib,
                max_nodes=settings.max_nodes,
                zone=self._placement.zone,
                readable=settings.access.readable,
                has_extra_policies=bool(settings.access.policies),
                shared_folder=SHARED_IN_CONTAINER if settings.shared_folder else None,
                price_per_hour=settings.price_per_hour,
                **names,
            )
        )


def _reservation(target: str | None) -> aws.ec2.LaunchTemplateCapacityReservationSpecificationArgsDict | None:
    if target is None:
        return None
    if target.startswith("arn:"):
        return {"capacity_reservation_target": {"capacity_reservation_resource_group_arn": target}}
    return {"capacity_reservation_target": {"capacity_reservation_id": target}}
