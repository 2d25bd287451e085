import json
from pathlib import Path

import pulumi

from rankyard.components import Network, NetworkSettings
from rankyard.components.ecs.cluster import Cluster
from rankyard.components.ecs.fleet import FleetSettings
from rankyard.components.ecs.service import Service
from rankyard.components.ecs.service_settings import ServiceSettings

given = json.loads(Path("settings.json").read_text())
tags = {"team": "search"}
network = Network("test", NetworkSettings(**given["network"]))
cluster = Cluster(
    "test", FleetSettings(**given["fleet"]), vpc_id=network.vpc_id, subnets=network.private_subnets, tags=tags
)
service = Service(
    "test-service",
    ServiceSettings(**given["service"]),
    cluster_name=cluster.cluster.name,
    capacity_provider=cluster.capacity_provider_name,
    fleet=cluster.fleet.settings,
    network=network,
    image=given["image"],
    bucket=given["bucket"],
    log_group="logs",
    tags=tags,
)
pulumi.export("service", service.outputs.apply(dict))
