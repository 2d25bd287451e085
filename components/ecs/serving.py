"""The serving half of a stack: a cluster with its fleet, and the services on it."""

import pulumi

from ...runner.outputs import DEFAULT_SERVICE, ClusterOutputs, ServiceOutputs
from ..component import Tags
from ..config.errors import refuse
from ..ecr.image import Images
from ..iam.role_settings import RoleSettings
from ..operations.alerts import Alerts
from ..storage.bucket import Storage
from ..vpc.network import Network
from .cluster import Cluster
from .fleet_settings import smallest_instance
from .listener import Listener, once_within
from .service import Service
from .serving_settings import EcsSettings, sharing_problems

# That of `service`, or those of `services` by name.
Services = pulumi.Output[ServiceOutputs] | dict[str, pulumi.Output[ServiceOutputs]] | None


def build_ecs(
    name: str,
    settings: EcsSettings,
    *,
    network: Network,
    storage: Storage,
    images: Images,
    alerts: Alerts | None = None,
    roles: RoleSettings | None = None,
    tags: Tags | None = None,
    opts: pulumi.ResourceOptions | None = None,
) -> tuple[pulumi.Output[ClusterOutputs] | None, Services]:
    """Create the `Cluster` and each `Service` that a stack's settings ask for.

    Args:
        name: The prefix of the resources' names.
        settings: The stack's settings, of which `fleet`, `service` and `services` are used.
        network: The network that instances and tasks join.
        storage: The bucket and the log group that services use. Their queues are kept and guarded as it is.
        images: The stack's images, which supply the services'.
        alerts: Where to tell of dead letters, unhealthy tasks and failed rollouts.
        roles: The permissions boundary and the path of the IAM roles.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options, for each component.

    Returns:
        The outputs of the cluster and of the service, for `PublishedOutputs`. Each is None if it was not created.
        With `services`, the second is a dictionary by name.

    Raises:
        SettingsError: The fleet or the service cannot work as configured.
    """
    if settings.fleet is None:
        return None, None
    cluster = Cluster(
        name, settings.fleet, vpc_id=network.vpc_id, subnets=network.private_subnets, roles=roles, tags=tags, opts=opts
    )
    instance, listener = smallest_instance(settings.fleet, cluster.lookup()), None
    if settings.shared_rules:
        listener = _shared_listener(name, settings, network, storage, tags, opts)
    outputs = {}
    for service_name, service in settings.all_services.items():
        key = settings.key_of(service_name)
        if service.pinned_image:
            pulumi.log.warn(f"{key} runs its pinnedImage since a rollback. Remove that key to deploy its image again.")
        outputs[service_name] = Service(
            f"{name}-{service_name}",
            service,
            cluster_name=cluster.cluster.name,
            capacity_provider=cluster.capacity_provider_name,
            fleet=settings.fleet,
            network=network,
            image=images.reference(service.deployed_image, "gpu" if instance and instance.gpus else "cpu"),
            bucket=storage.bucket_name,
            key=key,
            listener=listener,
            bucket_kms_key=storage.kms_key,
            log_group=storage.log_group_name,
            alerts_topic_arn=alerts.topic_arn if alerts else None,
            delete_data=storage.delete_data,
            roles=roles,
            safeguards=storage.safeguards,
            tags=tags,
            opts=opts,
        ).outputs
    return cluster.outputs, outputs if settings.services else outputs.get(DEFAULT_SERVICE)


def _shared_listener(
    name: str,
    settings: EcsSettings,
    network: Network,
    storage: Storage,
    tags: Tags | None,
    opts: pulumi.ResourceOptions | None,
) -> Listener:
    """It belongs to no service, so its address stays while they come and go."""
    refuse(sharing_problems(settings))
    rules, service = settings.shared_rules, f"{name}-{DEFAULT_SERVICE}"
    ports = [settings.all_services[each].port for each in rules] + [443 for rule in rules.values() if rule.oidc]
    former_service = pulumi.create_urn(service, "rankyard:index:Service", opts.parent if opts else None)
    former = once_within(pulumi.create_urn(f"{service}-http", "rankyard:index:LoadBalancer", former_service))
    return Listener(
        f"{service}-http",
        next(iter(rules.values())),
        network=network,
        ports=ports,
        safeguards=storage.safeguards,
        tags=tags,
        opts=pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(transformations=[former])),
    )
