"""One environment, as a stack's file describes it. A project's __main__.py is one call to this."""

from collections.abc import Collection
from dataclasses import dataclass

import pulumi

from ..runner.outputs import ClusterOutputs
from .batch.pool import BatchPool
from .batch.pool_settings import default_image
from .config.stack_settings import NEWEST_PROGRAM, StackSettings, load_settings, stack_name, stack_tags
from .ecr.image import Images
from .ecr.registry import Registry
from .ecs.serving import Services, build_ecs
from .operations.alerts import Alerts
from .operations.safeguards import Hardening, Safeguards
from .published_outputs import PublishedOutputs
from .storage.bucket import Storage
from .storage.shared_folder import SharedFolder
from .vpc.network import Network


@dataclass(frozen=True)
class Environment:
    """The parts that `build_environment` made, for resources of your own to refer to.

    Attributes:
        settings: The stack's settings.
        network: The VPC and its subnets.
        registry: The ECR repository.
        storage: The bucket and the log group.
        images: Builds or pins images in that repository.
        pools: The Batch pools, by name.
        shared_folder: The EFS file system, if the stack made one.
        alerts: The topic and the budget, if the stack has `alerts`.
        cluster: The outputs of the ECS cluster, if the stack has a `fleet`.
        service: The outputs of the ECS service, if it has one; or those of its `services`, by name.
        published: What clients read, and the policies for people.
    """

    settings: StackSettings
    network: Network
    registry: Registry
    storage: Storage
    images: Images
    pools: dict[str, BatchPool]
    shared_folder: SharedFolder | None
    alerts: Alerts | None
    cluster: pulumi.Output[ClusterOutputs] | None
    service: Services
    published: PublishedOutputs


def build_environment(*, own_keys: Collection[str] = ()) -> Environment:
    """Create all that the running stack's configuration describes, and export its outputs.

    The parts have no common parent, so their URNs are those of a program that makes each one itself.

    Args:
        own_keys: The keys of the project's configuration that are your program's own. They are left alone.

    Returns:
        The parts.

    Raises:
        SettingsError: The configuration cannot work, or would lose data. The message lists every problem at once.
    """
    settings = load_settings(program=NEWEST_PROGRAM, own_keys=own_keys)
    name, tags = stack_name(), stack_tags(settings)

    delete_data, hardening = settings.delete_data, None
    if settings.hardened:
        key = settings.storage.kms_key
        hardening = Hardening(name, kms_key=key, protect=settings.protect, delete_data=delete_data, tags=tags)
    safeguards = Safeguards(settings.protect, hardening)

    network = Network(name, settings.network, endpoints=settings.endpoints, safeguards=safeguards, tags=tags)
    registry = Registry(name, settings.registry, delete_data=delete_data, safeguards=safeguards, tags=tags)
    storage = Storage(name, settings.storage, delete_data=delete_data, safeguards=safeguards, tags=tags)
    images = Images(name, registry)
    alerts = Alerts(name, settings.alerts, budget=settings.budget, tags=tags) if settings.alerts else None

    shared_folder = None
    if settings.needs_shared_folder:
        shared_folder = SharedFolder(
            name,
            vpc_id=network.vpc_id,
            subnets=network.private_subnets,
            delete_data=delete_data,
            safeguards=safeguards,
            tags=tags,
        )

    pools: dict[str, BatchPool] = {}
    for pool_name, pool in settings.pools.items():
        pools[pool_name] = BatchPool(
            f"{name}-{pool_name}",
            pool,
            vpc_id=network.vpc_id,
            subnets=network.private_subnets,
            image=images.reference(pool.image, default_image(pool)),
            bucket=storage.bucket_name,
            bucket_kms_key=storage.kms_key,
            log_group=storage.log_group_name,
            secrets_prefix=settings.secrets_prefix,
            file_system_id=shared_folder.file_system_id if shared_folder else settings.shared_file_system_id,
            after=next(iter(pools.values()), None),
            roles=settings,
            tags=tags,
        )

    cluster, service = build_ecs(
        name, settings, network=network, storage=storage, images=images, alerts=alerts, roles=settings, tags=tags
    )

    published = PublishedOutputs(
        name,
        registry=registry.url,
        bucket=storage.bucket_name,
        log_group=storage.log_group_name,
        pools={pool_name: pool.outputs for pool_name, pool in pools.items()},
        default_pool=settings.default_pool,
        secrets_prefix=settings.secrets_prefix,
        cluster=cluster,
        service=service,
        network=network.outputs,
        kms_keys=[storage.kms_key, *settings.kms_keys],
        limits=settings.limits,
        alerts=alerts,
        controller=settings.controller,
        retention=settings.retention,
        roles=settings,
        tags=tags,
    )
    for key, value in published.exports().items():
        pulumi.export(key, value)
    return Environment(
        settings, network, registry, storage, images, pools, shared_folder, alerts, cluster, service, published
    )
