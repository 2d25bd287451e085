"""One environment: a network, a registry, a bucket, Batch pools and, if configured, a GPU fleet with a service."""

import pulumi

from rankyard import components as ry

settings = ry.load_settings(program=2)
name, tags = ry.stack_name(), ry.stack_tags(settings)

network = ry.Network(name, settings.network, tags=tags)
registry = ry.Registry(name, settings.registry, delete_data=settings.delete_data, tags=tags)
storage = ry.Storage(name, settings.storage, delete_data=settings.delete_data, tags=tags)
images = ry.Images(name, registry)
alerts = ry.Alerts(name, settings.alerts, budget=settings.budget, tags=tags) if settings.alerts else None

file_system_id: pulumi.Input[str] | None = settings.shared_file_system_id
if settings.needs_shared_folder:
    file_system_id = ry.SharedFolder(
        name, vpc_id=network.vpc_id, subnets=network.private_subnets, delete_data=settings.delete_data, tags=tags
    ).file_system_id

pools: dict[str, ry.BatchPool] = {}
for pool_name, pool in settings.pools.items():
    pools[pool_name] = ry.BatchPool(
        f"{name}-{pool_name}",
        pool,
        vpc_id=network.vpc_id,
        subnets=network.private_subnets,
        image=images.reference(pool.image, ry.default_image(pool)),
        bucket=storage.bucket_name,
        bucket_kms_key=storage.kms_key,
        log_group=storage.log_group_name,
        secrets_prefix=settings.secrets_prefix,
        file_system_id=file_system_id,
        after=next(iter(pools.values()), None),
        roles=settings,
        tags=tags,
    )
cluster, service = ry.build_ecs(
    name, settings, network=network, storage=storage, images=images, alerts=alerts, roles=settings, tags=tags
)

published = ry.PublishedOutputs(
    name,
    registry=registry.url,
    bucket=storage.bucket_name,
    log_group=storage.log_group_name,
    pools={pool_name: pool.outputs for pool_name, pool in pools.items()},
    default_pool=settings.default_pool,
    secrets_prefix=settings.secrets_prefix,
    cluster=cluster,
    service=service,
    kms_keys=settings.kms_keys,
    limits=settings.limits,
    alerts=alerts,
    controller=settings.controller,
    retention=settings.retention,
    roles=settings,
    tags=tags,
)
for key, value in published.exports().items():
    pulumi.export(key, value)
