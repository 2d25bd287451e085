"""A pool of like nodes for jobs on AWS Batch. It scales to zero, unless it keeps some warm."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.outputs import PoolOutputs
from ..component import Component, Tags, merged_tags
from ..config.deployed import deployed_outputs
from ..config.errors import refuse
from ..config.inputs import not_secret, resolved, when_known
from ..ec2.disks import GPU_POOL_THROUGHPUT, root_volume, template_name
from ..ec2.instance_types import look_up_instance_type
from ..ec2.machine_image import machine_image
from ..ec2.user_data import SCRATCH_FOLDER, user_data
from ..iam.access import access_statements
from ..iam.policies import (
    Account,
    Statement,
    describe_nodes,
    document,
    job_secret_statements,
    job_statements,
    mount_file_system,
    use_keys,
)
from ..iam.role import Role
from ..iam.role_settings import RoleSettings
from ..iam.shell_policy import accept_shells, shell_statements
from ..vpc.subnets import ByZone, Subnets, with_zones
from .job_definition import SHARED_IN_CONTAINER, NodeContainer, container_properties, node_properties
from .pool_settings import PoolSettings, choose_zone, instance_problems, node_shape, pool_instance

# How long an update of the instances lets running jobs go on: the most that the provider accepts.
UPDATE_GRACE_MINUTES = 360
_STUCK_REASONS = (
    "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY",
    "MISCONFIGURATION:COMPUTE_ENVIRONMENT_MAX_RESOURCE",
    "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT",
)


class BatchPool(Component):
    """A Batch compute environment in one zone, with its job queue, job definition and roles.

    Args:
        name: The prefix of the resources' names.
        settings: The instances, their disks, and what jobs may reach.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets to choose from, as a list or by zone.
        image: The jobs' image, pinned by digest. It is used instead of `settings.image`: see `Images.reference`.
        bucket: The name of the bucket that holds runs.
        log_group: The name of the log group that jobs write to.
        bucket_kms_key: The ARN of the bucket's KMS key, if it has one.
        secrets_prefix: Jobs may read the secrets and parameters whose names start so, but no webhook. Default: none.
        file_system_id: The EFS file system to mount, which `settings.shared_folder` needs.
        after: A pool whose compute environment is made first. In a new account, the first has Batch make its own
            role, and a second that starts meanwhile may fail.
        roles: The permissions boundary and the path of its IAM roles.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        outputs: What a submitter needs to know of the pool, for `PublishedOutputs`.
        shell_policy: The IAM policy for `rankyard shell` in this pool's jobs, or None unless `settings.shell` is set.

    Raises:
        SettingsError: The instances could not launch or run jobs, or a shared folder has no `file_system_id`.
    """

    outputs: pulumi.Output[PoolOutputs]
    shell_policy: aws.iam.Policy | None = None

    def __init__(
        self,
        name: str,
        settings: PoolSettings,
        *,
        vpc_id: pulumi.Input[str],
        subnets: Subnets,
        image: pulumi.Input[str],
        bucket: pulumi.Input[str],
        log_group: pulumi.Input[str],
        bucket_kms_key: pulumi.Input[str] | None = None,
        secrets_prefix: pulumi.Input[str] | None = None,
        file_system_id: pulumi.Input[str] | None = None,
        after: "BatchPool | None" = None,
        roles: RoleSettings | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "BatchPool", name, tags, opts, roles, settings=settings, vpc_id=vpc_id, subnets=subnets, bucket=bucket
        )
        if settings.shared_folder and file_system_id is None:
            refuse([f"{name}.sharedFolder is true, but the pool has no file_system_id. Pass a SharedFolder's."])
        self.settings = settings
        self._base_name = name
        self._account = Account.look_up(self.lookup())
        refuse(instance_problems(settings, subnets if isinstance(subnets, Mapping) else None, name, self.lookup()))
        types = [each for name in settings.instance_types if (each := look_up_instance_type(name, self.lookup()))]
        instance = pool_instance(types)
        self._instance, self._node = instance, node_shape(instance, efa=settings.efa)
        place = with_zones(subnets, self._zone_and_subnet, self.lookup())
        self._zone, self._subnet = place[0], place[1]
        self._ami = machine_image(self, name, settings, instance)
        self._file_system_id = file_system_id if settings.shared_folder else None
        self._scratch_gib = self._instance.nvme_gib if settings.nvme == "scratch" else 0

        self.security_group = self._security_group(vpc_id)
        self.launch_template = self._launch_template()
        self.compute_environment = self._compute_environment(after)
        self.queue = self._queue()
        self.job_role = self._job_role(bucket, bucket_kms_key, secrets_prefix)
        self.execution_role = self._role_with_managed_policy(
            "execution", "ecs-tasks", "AmazonECSTaskExecutionRolePolicy"
        )
        self.job_definition = self._job_definition(image, log_group)
        if settings.shell:
            policy = self.compute_environment.ecs_cluster_arn.apply(shell_statements).apply(document)
            self.shell_policy = aws.iam.Policy(f"{name}-shell", policy=policy, opts=self.child())
        self.outputs = self._outputs(image, vpc_id)
        self.register_outputs({"queue": self.queue.name, "jobDefinition": self.job_definition.name})

    def _zone_and_subnet(self, subnets: ByZone) -> pulumi.Output[list[pulumi.Input[str]]]:
        def choose(wanted: str | None) -> list[pulumi.Input[str]]:
            settings = self.settings.model_copy(update={"zone": wanted})
            zone = choose_zone(settings, self._instance, subnets, self._base_name, self._deployed_zone())
            return [zone, subnets[zone]]

        return when_known(self.settings.zone, lambda wanted: pulumi.Output.all(*choose(wanted)))

    def _deployed_zone(self) -> str | None:
        pools = deployed.pools.values() if (deployed := deployed_outputs(self.lookup())) else ()
        return next((pool.zone for pool in pools if pool.queue.rpartition("-")[0] == self._base_name), None)

    @property
    def _group_ids(self) -> pulumi.Output[list[str]]:
        both = pulumi.Output.all(self.security_group.id, self.settings.security_group_ids)
        return both.apply(lambda known: [known[0], *known[1]])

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
        # A p6-b300's first card takes no EFA, and each of its cards has one device.
        first_efa = 1 if self._node.efa_interfaces and self._instance.name.startswith("p6-b300.") else 0
        interfaces: list[aws.ec2.LaunchTemplateNetworkInterfaceArgsDict] = [
            {
                "interface_type": "efa" if card >= first_efa else "interface",
                "network_card_index": card,
                "device_index": 0 if first_efa else min(card, 1),
                "security_groups": [self.security_group.id],
                "delete_on_termination": "true",
            }
            for card in range(first_efa + self._node.efa_interfaces)
        ]
        block = self.settings.capacity_block
        throughput = GPU_POOL_THROUGHPUT if self._instance.gpus and self.settings.nvme != "docker" else None
        return aws.ec2.LaunchTemplate(
            template_name(self._base_name, self.settings),
            block_device_mappings=[root_volume(self.settings, self._ami.root_device, throughput)],
            user_data=user_data(self.settings.nvme, spot_pool=self.settings.spot),
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required"},
            network_interfaces=interfaces,
            instance_market_options={"market_type": "capacity-block"} if block else None,
            capacity_reservation_specification=when_known(block or self.settings.capacity_reservation, _reservation),
            tag_specifications=self._volume_tags(),
            update_default_version=True,
            opts=self.child(),
        )

    def _compute_environment(self, after: "BatchPool | None") -> aws.batch.ComputeEnvironment:
        settings, name = self.settings, self._base_name
        self.instance_role = self._role_with_managed_policy("instance", "ec2", "AmazonEC2ContainerServiceforEC2Role")
        profile = aws.iam.InstanceProfile(name, role=self.instance_role.name, opts=self.child())
        group: pulumi.Input[str] | None = settings.placement_group or None
        if settings.makes_placement_group:
            group = aws.ec2.PlacementGroup(name, strategy="cluster", opts=self.child()).name
        image_type = "ECS_AL2023_NVIDIA" if self._node.gpus else "ECS_AL2023"
        # With the first two, and no service role, Batch changes the instances in place. A block's are replaced.
        strategy = "SPOT_PRICE_CAPACITY_OPTIMIZED" if settings.spot else "BEST_FIT_PROGRESSIVE"
        updates: aws.batch.ComputeEnvironmentUpdatePolicyArgsDict | None
        updates = {"terminate_jobs_on_update": False, "job_execution_timeout_minutes": UPDATE_GRACE_MINUTES}
        if settings.capacity_block:
            strategy, updates = "BEST_FIT", None
        return aws.batch.ComputeEnvironment(
            name,
            type="MANAGED",
            compute_resources={
                "type": "SPOT" if settings.spot else "EC2",
                "allocation_strategy": strategy,
                "instance_types": settings.instance_types,
                "min_vcpus": settings.min_nodes * self._node.vcpus,
                "max_vcpus": settings.max_nodes * self._node.vcpus,  # A larger Spot type counts as several nodes.
                "instance_role": profile.arn,
                "subnets": [self._subnet],
                # Batch refuses groups here when the template has interfaces.
                "security_group_ids": [] if settings.efa else self._group_ids,
                "placement_group": group,
                # Always spelled out, since the provider keeps the last AMI when it is left out.
                "ec2_configurations": [{"image_type": image_type, "image_id_override": self._ami.id}],
                "launch_template": {
                    "launch_template_id": self.launch_template.id,
                    # Batch would not notice that $Latest had moved.
                    "version": self.launch_template.latest_version.apply(lambda number: str(int(number))),
                },
                "tags": merged_tags({"Name": name}, self._launch_tags()),
            },
            update_policy=updates,
            opts=self.child(depends_on=[after.compute_environment] if after else None),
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
            # A replaced environment cannot be deleted while a queue that once had it remains.
            opts=self.child(replace_on_changes=["computeEnvironmentOrders"]),
        )

    def _role_with_managed_policy(self, purpose: str, service: str, policy: str) -> Role:
        arn = self._account.managed_policy(f"service-role/{policy}")
        return Role(f"{self._base_name}-{purpose}", service, policy_arns=[arn], opts=self.child())

    def _job_role(
        self, bucket: pulumi.Input[str], kms_key: pulumi.Input[str] | None, secrets_prefix: pulumi.Input[str] | None
    ) -> Role:
        account, access = self._account, self.settings.access

        def statements(known: dict[str, Any]) -> list[Statement]:
            granted = [*job_statements(known["bucket"], account), *describe_nodes(), *use_keys([known["key"]])]
            if known["secrets"]:
                granted += job_secret_statements(known["secrets"], account)
            if known["file_system"]:
                granted += mount_file_system(known["file_system"], account)
            if self.settings.shell:
                granted += accept_shells()
            return granted + access_statements(known["access"], account)

        granted = pulumi.Output.all(
            bucket=bucket,
            key=kms_key,
            secrets=secrets_prefix,
            file_system=self._file_system_id,
            access=resolved(access),
        ).apply(statements)
        return Role(
            f"{self._base_name}-job", "ecs-tasks", statements=granted, policy_arns=access.policies, opts=self.child()
        )

    def _job_definition(self, image: pulumi.Input[str], log_group: pulumi.Input[str]) -> aws.batch.JobDefinition:
        def properties(known: dict[str, Any]) -> str:
            container = NodeContainer(
                node=self._node,
                region=self._account.region,
                log_prefix=self._base_name,
                host_scratch=SCRATCH_FOLDER if self._scratch_gib else None,
                is_spot=self.settings.spot,
                allows_shell=self.settings.shell,
                **known,
            )
            return json.dumps(container_properties(container) if container.is_spot else node_properties(container))

        known = pulumi.Output.all(
            image=image,
            log_group=log_group,
            job_role_arn=self.job_role.arn,
            execution_role_arn=self.execution_role.arn,
            file_system_id=self._file_system_id,
            environment=not_secret(self.settings.environment, f"{self._base_name}.environment"),
        )
        if self.settings.spot:  # Under another name, as the provider does not change a definition's type.
            return aws.batch.JobDefinition(
                f"{self._base_name}-spot",
                type="container",
                container_properties=known.apply(properties),
                opts=self.child(),
            )
        return aws.batch.JobDefinition(
            self._base_name, type="multinode", node_properties=known.apply(properties), opts=self.child()
        )

    def _outputs(self, image: pulumi.Input[str], vpc_id: pulumi.Input[str]) -> pulumi.Output[PoolOutputs]:
        settings = self.settings
        groups: pulumi.Input[Sequence[pulumi.Input[str]]] = self._group_ids
        if settings.efa:  # A task takes the compute environment's groups, and with none the VPC's default group.
            groups = [aws.ec2.get_security_group_output(vpc_id=vpc_id, name="default", opts=self.lookup()).id]
        docker_nvme_gib = self._instance.nvme_gib if settings.nvme == "docker" else 0
        known = pulumi.Output.all(
            image=image,
            queue=self.queue.name,
            # A bare name means the newest revision, where an ARN would go stale.
            job_definition=self.job_definition.name,
            compute_environment=self.compute_environment.name,
            subnet_ids=[self._subnet],
            security_group_ids=groups,
            zone=self._zone,
            readable=settings.access.readable,
            capacity_block=settings.capacity_block,
            job_role_arn=self.job_role.arn,
            execution_role_arn=self.execution_role.arn,
            shell_policy_arn=self.shell_policy.arn if self.shell_policy else None,
        )
        return known.apply(
            lambda names: PoolOutputs(
                node=self._node,
                disk_gib=docker_nvme_gib or settings.root_volume_gib,
                scratch_gib=self._scratch_gib,
                max_nodes=settings.max_nodes,
                has_extra_policies=bool(settings.access.policies),
                shared_folder=SHARED_IN_CONTAINER if settings.shared_folder else None,
                price_per_hour=settings.price_per_hour,
                spot_types=settings.instance_types if settings.spot else [],
                fallback=settings.fallback,
                boot_seconds=settings.boot_time,
                **names,
            )
        )


def _reservation(target: str | None) -> aws.ec2.LaunchTemplateCapacityReservationSpecificationArgsDict | None:
    if target is None:
        return None
    if target.startswith("arn:"):
        return {"capacity_reservation_target": {"capacity_reservation_resource_group_arn": target}}
    return {"capacity_reservation_target": {"capacity_reservation_id": target}}
