"""The serving half of a stack: a cluster with its fleet, and a service on it."""

import pulumi
from pydantic import Field

from ...runner.outputs import ClusterOutputs, ServiceOutputs
from ..component import Tags
from ..config.settings import ComponentSettings
from ..ecr.image import Images
from ..iam.role_settings import RoleSettings
from ..operations.alerts import Alerts
from ..storage.bucket import Storage
from ..vpc.network import Network, NetworkSettings, network_zones
from .cluster import Cluster
from .fleet_settings import FleetSettings, fleet_problems, smallest_instance
from .load_balancer_settings import load_balancer_problems
from .service import Service
from .service_settings import ServiceSettings, service_problems


class EcsSettings(ComponentSettings):
    """Configures the serving half of a stack."""

    fleet: FleetSettings | None = Field(None, description="An ECS cluster and its GPU instances. Default: none.")
    service: ServiceSettings | None = Field(None, description="A service on that cluster. Default: none.")


def ecs_problems(settings: EcsSettings, network: NetworkSettings) -> list[str]:
    """Every problem with the fleet and the service, found before anything is created."""
    fleet, service = settings.fleet, settings.service
    zones = network_zones(network)
    if fleet is None:
        if service:
            return ["service has no instances to run on. Add `fleet: {}` for two g4dn.xlarge at most."]
        return []
    found = fleet_problems(fleet, zones)
    if service:
        found += service_problems(service, fleet)
        if service.load_balancer:
            instance = smallest_instance(fleet)
            task_zones = [zone for zone in zones if instance and zone in instance.zones]
            found += load_balancer_problems(service.load_balancer, network, task_zones, "service.loadBalancer")
    return found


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
) -> tuple[pulumi.Output[ClusterOutputs] | None, pulumi.Output[ServiceOutputs] | None]:
    """Create the `Cluster` and the `Service` that a stack's settings ask for.

    Args:
        name: The prefix of the resources' names.
        settings: The stack's settings, of which `fleet` and `service` are used.
        network: The network that instances and tasks join.
        storage: The bucket and the log group that the service uses. A destroy keeps its queue if it keeps those runs.
        images: The stack's images, which supply the service's.
        alerts: Where to tell of dead letters, unhealthy tasks and failed rollouts.
        roles: The permissions boundary and the path of the IAM roles.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options, for both components.

    Returns:
        The outputs of the cluster and of the service, for `PublishedOutputs`. Each is None if it was not created.

    Raises:
        SettingsError: The fleet or the service cannot work as configured.
    """
    if settings.fleet is None:
        return None, None
    cluster = Cluster(
        name, settings.fleet, vpc_id=network.vpc_id, subnets=network.private_subnets, roles=roles, tags=tags, opts=opts
    )
    if settings.service is None:
        return cluster.outputs, None
    instance = smallest_instance(settings.fleet, cluster.lookup())
    service = Service(
        f"{name}-service",
        settings.service,
        cluster_name=cluster.cluster.name,
        capacity_provider=cluster.capacity_provider_name,
        fleet=settings.fleet,
        network=network,
        image=images.reference(settings.service.image, "gpu" if instance and instance.gpus else "cpu"),
        bucket=storage.bucket_name,
        bucket_kms_key=storage.kms_key,
        log_group=storage.log_group_name,
        alerts_topic_arn=alerts.topic_arn if alerts else None,
        delete_data=storage.delete_data,
        roles=roles,
        tags=tags,
        opts=opts,
    )
    return cluster.outputs, service.outputs
