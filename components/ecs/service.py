"""An ECS service of GPU tasks, with its load balancer, queue and scaling."""

import json
from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.outputs import DEFAULT_SERVICE, NO_MODEL, ServiceOutputs, ServiceVersion
from ..component import Component, Tags
from ..config.deployed import deployed_outputs
from ..config.errors import SettingsError, refuse
from ..config.inputs import not_secret, resolved, when_known
from ..iam.policies import Account
from ..iam.role import Role
from ..iam.role_settings import RoleSettings
from ..operations.safeguards import Safeguards
from ..vpc.network import Network
from ..vpc.subnets import Subnets, subnet_ids
from .fleet import ANYWHERE
from .fleet_settings import FleetSettings, fleet_problems, smallest_instance
from .listener import Listener
from .load_balancer import LoadBalancer
from .scaling import QueueScaling
from .secrets import secret_arn
from .served_model import is_on_hub, pinned_revision
from .server_bundle import ServerBundle
from .service_alarms import ServiceAlarms
from .service_policies import bundle_prefix, results_prefix, secret_statements, task_statements
from .service_settings import ServiceSettings, rollout_problems, service_problems, task_size
from .task_definition import CONTAINER_NAME, container_definition, volumes
from .task_network import TaskNetwork
from .work_queue import WorkQueue

# A cold instance, a 10 GB pull and a model's download, up to three times before the circuit breaker trips.
_DEPLOYMENT_TIMEOUT = "90m"

_SERVER_OPTIONS = ("query_prefix", "document_prefix", "truncate", "precision")
_OF_THE_MODEL = ("model_task", "model_pooling", "query_prefix", "document_prefix")  # A rollback returns to these.


class Service(Component):
    """An ECS service that runs rankyard's model server or your own container, with its roles and task definition.

    Its settings may also give it a load balancer, a queue, and scaling.

    Args:
        name: The prefix of the resources' names.
        settings: The container, its size and how requests reach it. Default: one task of rankyard's server.
        cluster_name: The ECS cluster that it runs on.
        capacity_provider: The capacity provider's name, such as `Cluster.capacity_provider_name`.
        fleet: The settings of the instances behind that provider, which the tasks are sized to fit.
        network: The network whose private subnets the tasks join.
        vpc_id: The VPC, instead of `network`.
        subnets: Its private subnets' ids, as a list or by zone.
        public_subnets: Its public subnets' ids, for a new public load balancer.
        image: The image, pinned by digest. It is used instead of `settings.image`: see `Images.reference`.
        bucket: The name of the bucket with the runs, which also gets the server's code and the queue's results.
        log_group: The name of the log group that tasks write to.
        key: What messages call its settings, such as services.embed. Its log streams start so too.
        listener: A `Listener` to share with other services. Default: its own, if its settings ask for one.
        bucket_kms_key: The ARN of the bucket's KMS key, if it has one.
        alerts_topic_arn: The SNS topic to tell of dead letters, unhealthy tasks and failed rollouts.
        delete_data: Whether a destroy deletes the queues that it created, with their messages. Default: no.
        roles: The permissions boundary and the path of its IAM roles.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        outputs: The service's names and addresses, for `PublishedOutputs`. With `settings.wait`, they fail the
            update if ECS rolls the service back.
        load_balancer: Its `LoadBalancer`, or None.
        queue: Its `WorkQueue`, or None.

    Raises:
        SettingsError: The settings contradict each other, name something that does not exist, or do not fit the fleet.
    """

    outputs: pulumi.Output[ServiceOutputs]
    load_balancer: LoadBalancer | None = None
    queue: WorkQueue | None = None

    def __init__(
        self,
        name: str,
        settings: ServiceSettings | None = None,
        *,
        cluster_name: pulumi.Input[str],
        capacity_provider: pulumi.Input[str],
        fleet: FleetSettings,
        network: Network | None = None,
        vpc_id: pulumi.Input[str] | None = None,
        subnets: Subnets | None = None,
        public_subnets: Subnets | None = None,
        image: pulumi.Input[str],
        bucket: pulumi.Input[str],
        log_group: pulumi.Input[str],
        key: str = DEFAULT_SERVICE,
        listener: Listener | None = None,
        bucket_kms_key: pulumi.Input[str] | None = None,
        alerts_topic_arn: pulumi.Input[str] | None = None,
        delete_data: bool = False,
        roles: RoleSettings | None = None,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "Service", name, tags, opts, roles, settings=settings, cluster_name=cluster_name, bucket=bucket
        )
        self.settings = settings = settings or ServiceSettings()
        refuse(
            service_problems(settings, fleet, key, self.lookup()) + rollout_problems([settings], fleet, self.lookup())
        )
        place = TaskNetwork.of(name, network, vpc_id, subnets, public_subnets)
        self._known_settings = resolved(settings)
        self._base_name, self._key = name, key
        self._deployed = self._last_deploy()
        self._model = when_known(settings.served_model, self._pinned)
        self._versions = self._this_and_previous_version(image)
        self._bucket = bucket
        self._account = Account.look_up(self.lookup())
        if settings.load_balancer:
            self.load_balancer = LoadBalancer(
                f"{name}-http",
                settings.load_balancer,
                network=network,
                vpc_id=vpc_id,
                subnets=subnets,
                public_subnets=public_subnets,
                port=settings.port,
                listener=listener,
                has_token=settings.has_token,
                safeguards=safeguards,
                opts=self.child(),
            )
        if settings.queue:
            self.queue = WorkQueue(
                f"{name}-requests", settings.queue, delete_data=delete_data, safeguards=safeguards, opts=self.child()
            )
        self._queue_url = self.queue.url if self.queue else None
        self._results = pulumi.Output.concat("s3://", bucket, "/", results_prefix(name)) if self.queue else None

        self._secrets = {
            variable: when_known(each, lambda known: secret_arn(known, self.lookup()))
            for variable, each in settings.all_secrets.items()
        }
        self.task_role_arn = settings.task_role_arn or self._task_role(bucket_kms_key).arn
        self.execution_role = self._execution_role()
        self.task_definition = self._task_definition(fleet, image, log_group)
        self.security_group = self._security_group(place.vpc_id)
        self.service = self._service(cluster_name, capacity_provider, place.subnets)
        if settings.scaling and settings.model != NO_MODEL:
            self.scaling = QueueScaling(
                name,
                settings.scaling,
                cluster_name=cluster_name,
                service_name=self.service.name,
                queue_name=self.queue.name if self.queue else None,
                request_label=self.load_balancer.request_label if self.load_balancer else None,
                opts=self.child(),
            )
        if alerts_topic_arn is not None:
            ServiceAlarms(
                name,
                topic_arn=alerts_topic_arn,
                service_arn=self.service.arn,
                queue=self.queue,
                load_balancer=self.load_balancer,
                grace_seconds=settings.load_balancer.grace_period if settings.load_balancer else 0,
                opts=self.child(),
            )
        self.outputs = self._outputs(cluster_name)
        self.register_outputs({"name": self.outputs.apply(lambda outputs: outputs.name)})

    def _last_deploy(self) -> ServiceOutputs | None:
        services = stack.all_services.values() if (stack := deployed_outputs(self.lookup())) else ()
        return next((each for each in services if each.name.rpartition("-")[0] == self._base_name), None)

    def _pinned(self, model: str | None) -> Any:
        """A model on the hub gets its commit, so that every task has the same weights."""
        if model is None or not is_on_hub(model):
            return model
        variables = self.settings.environment if isinstance(self.settings.environment, dict) else {}
        deployed = self._deployed.version if self._deployed else None
        revision = pinned_revision(
            model, deployed, self._key, has_token="HF_TOKEN" in self.settings.secrets | variables
        )
        return f"{model.partition('@')[0]}@{revision}"

    def _this_and_previous_version(self, image: pulumi.Input[str]) -> pulumi.Output[dict[str, Any]]:
        deployed, settings = self._deployed, self.settings
        both = (deployed.version, deployed.previous_version) if deployed else ()
        earlier = [each for each in both if each and each.model != NO_MODEL]

        def versions(known: dict[str, Any]) -> dict[str, Any]:
            if is_on_hub(known["model"]):
                known["model"], _, known["model_revision"] = known["model"].partition("@")
            version = ServiceVersion(**{name: getattr(settings, name) for name in _OF_THE_MODEL}, **known)
            return {"version": version, "previous_version": next((each for each in earlier if each != version), None)}

        return pulumi.Output.all(model=self._model, image=image).apply(versions)

    def _task_role(self, kms_key: pulumi.Input[str] | None) -> Role:
        previous = self._versions.apply(lambda known: known["previous_version"])
        granted = pulumi.Output.all(
            settings=self._known_settings,
            bucket=self._bucket,
            kms_key=kms_key,
            queue_arn=self.queue.arn if self.queue else None,
            earlier_models=previous.apply(lambda known: [known.model] if known and known.model else []),
        ).apply(lambda known: task_statements(self._base_name, self._account, **known))
        policies = self.settings.access.policies
        return Role(f"{self._base_name}-task", "ecs-tasks", statements=granted, policy_arns=policies, opts=self.child())

    def _execution_role(self) -> Role:
        statements = None
        if self._secrets:
            known = pulumi.Output.all(list(self._secrets.values()), self.settings.access.kms_keys)
            statements = known.apply(lambda both: secret_statements(*both))
        return Role(
            f"{self._base_name}-execution",
            "ecs-tasks",
            statements=statements,
            policy_arns=[self._account.managed_policy("service-role/AmazonECSTaskExecutionRolePolicy")],
            opts=self.child(),
        )

    def _command(self) -> pulumi.Input[Sequence[pulumi.Input[str]]] | None:
        if self.settings.served_model is None:
            return self.settings.command and not_secret(self.settings.command, f"{self._key}.command")
        return ServerBundle(
            self._base_name,
            bucket=self._bucket,
            prefix=bundle_prefix(self._base_name),
            model=self._model,
            task=self.settings.model_task,
            pooling=self.settings.model_pooling,
            options={name: getattr(self.settings, name) for name in _SERVER_OPTIONS},
            port=self.settings.port,
            queue_url=self._queue_url,
            results_prefix=self._results,
            opts=self.child(),
        ).command

    def _task_definition(
        self, fleet: FleetSettings, image: pulumi.Input[str], log_group: pulumi.Input[str]
    ) -> aws.ecs.TaskDefinition:
        region = self._account.region
        instance = smallest_instance(fleet, self.lookup())
        if instance is None:
            raise SettingsError(" ".join(fleet_problems(fleet, None, self.lookup())))
        size = task_size(self.settings, instance)
        environment = {
            "AWS_REGION": region,
            "AWS_DEFAULT_REGION": region,  # The only one that boto3 reads.
            "RANKYARD_QUEUE_URL": self._queue_url,
            "RANKYARD_RESULTS_PREFIX": self._results,
        }

        def containers(known: dict[str, Any]) -> str:
            del known["plain"]
            return json.dumps([container_definition(size=size, region=region, log_prefix=self._key, **known)])

        known = pulumi.Output.all(
            settings=self._known_settings,
            image=image,
            command=self._command(),
            environment=environment,
            plain=not_secret(self.settings.environment, f"{self._key}.environment"),
            secrets=self._secrets,
            log_group=log_group,
        )
        return aws.ecs.TaskDefinition(
            self._base_name,
            # The role's name has Pulumi's random suffix, which keeps the family unique too.
            family=self.execution_role.role.name.apply(lambda name: name.replace("-execution", "")),
            network_mode="awsvpc",
            requires_compatibilities=["EC2"],
            task_role_arn=self.task_role_arn,
            execution_role_arn=self.execution_role.arn,
            container_definitions=known.apply(containers),
            volumes=volumes(self.settings),
            opts=self.child(),
        )

    def _security_group(self, vpc_id: pulumi.Input[str]) -> aws.ec2.SecurityGroup:
        port = self.settings.port
        ingress: list[aws.ec2.SecurityGroupIngressArgsDict] = []
        if self.load_balancer:
            sources = self.load_balancer.security_group_ids
            ingress.append({"protocol": "tcp", "from_port": port, "to_port": port, "security_groups": sources})
        return aws.ec2.SecurityGroup(
            self._base_name,
            vpc_id=vpc_id,
            description="Tasks of an ECS service",
            ingress=ingress,
            egress=[ANYWHERE],
            opts=self.child(),
        )

    @property
    def _group_ids(self) -> pulumi.Output[list[str]]:
        both = pulumi.Output.all(self.security_group.id, self.settings.security_group_ids)
        return both.apply(lambda known: [known[0], *known[1]])

    def _service(
        self, cluster_name: pulumi.Input[str], capacity_provider: pulumi.Input[str], subnets: Subnets
    ) -> aws.ecs.Service:
        settings = self.settings
        targets: list[aws.ecs.ServiceLoadBalancerArgsDict] = []
        if self.load_balancer:
            group = self.load_balancer.target_group_arn
            targets.append(
                {"target_group_arn": group, "container_name": CONTAINER_NAME, "container_port": settings.port}
            )
        # A first model's tasks are started here and not by scaling, so that `up` waits for them.
        was_waiting = self._deployed and self._deployed.version and self._deployed.version.model == NO_MODEL
        is_scaled = settings.scaling and settings.model != NO_MODEL and not was_waiting
        return aws.ecs.Service(
            self._base_name,
            cluster=cluster_name,
            task_definition=self.task_definition.arn,
            desired_count=settings.first_tasks,
            capacity_provider_strategies=[{"capacity_provider": capacity_provider, "weight": 1}],
            force_new_deployment=True,  # ECS demands it when the capacity provider changes.
            # Fill instances that have several GPUs, so that the others can stop.
            ordered_placement_strategies=[{"type": "binpack", "field": "memory"}],
            availability_zone_rebalancing="DISABLED",
            network_configuration={
                "subnets": subnet_ids(subnets),
                "security_groups": self._group_ids,
            },
            load_balancers=targets,
            health_check_grace_period_seconds=settings.load_balancer.grace_period if settings.load_balancer else None,
            deployment_minimum_healthy_percent=0 if settings.allow_downtime else 100,
            deployment_maximum_percent=100 if settings.allow_downtime else 200,
            deployment_circuit_breaker={"enable": True, "rollback": True},
            enable_execute_command=settings.shell,
            propagate_tags="SERVICE",
            wait_for_steady_state=settings.wait,
            opts=self.child(
                ignore_changes=["desiredCount"] if is_scaled else None,
                custom_timeouts=pulumi.CustomTimeouts(create=_DEPLOYMENT_TIMEOUT, update=_DEPLOYMENT_TIMEOUT),
            ),
        )

    def _outputs(self, cluster_name: pulumi.Input[str]) -> pulumi.Output[ServiceOutputs]:
        balancer, wait = self.load_balancer, self.settings.wait

        def describe(known: dict[str, Any]) -> ServiceOutputs:
            # A service that has rolled back is steady too, so the provider's wait alone could pass.
            running = known.pop("running").rpartition("/")[2]
            wanted = known["task_definition"].rpartition("/")[2]
            if wait and running != wanted:
                raise pulumi.RunError(
                    f"The tasks of {wanted} did not become healthy, so ECS went back to {running}. "
                    "See why with `rankyard service status` and `rankyard service logs`."
                )
            versions = known.pop("versions")
            return ServiceOutputs(**known, **versions)

        return pulumi.Output.all(
            cluster=cluster_name,
            name=self.service.name,
            task_definition=self.task_definition.arn,
            running=self.service.task_definition,
            task_role_arn=self.task_role_arn,
            execution_role_arn=self.execution_role.arn,
            url=balancer.url if balancer else None,
            load_balancer_dns_name=balancer.dns_name if balancer else None,
            queue_url=self._queue_url,
            dead_letter_queue_url=self.queue.dead_letter_url if self.queue else None,
            results_prefix=self._results,
            target_group_arn=balancer.target_group.arn if balancer else None,
            listener_arn=balancer.listener_arn if balancer else None,
            security_group_ids=self._group_ids,
            load_balancer_security_group_ids=balancer.security_group_ids if balancer else [],
            key=self._key,
            versions=self._versions,
        ).apply(describe)
