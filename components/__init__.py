"""Pulumi components, each usable alone. The names below are public; the modules that hold them are not."""

from importlib.util import find_spec

from ..runner.errors import missing_extra

if not all(find_spec(package) for package in ("pulumi", "pulumi_aws", "pulumi_docker")):
    raise missing_extra("infra", "Using the components")

from .access import AccessSettings
from .cluster import Cluster
from .config import StackSettings, load_settings, stack_name, stack_tags
from .ecs_stack import build_ecs
from .fleet import FleetSettings, GpuFleet
from .image import Image, Images, ImageSettings
from .load_balancer import LoadBalancer
from .load_balancer_settings import HealthCheckSettings, LoadBalancerSettings
from .network import Network, NetworkSettings
from .pool import BatchPool
from .pool_settings import PoolSettings, default_image
from .published_outputs import PublishedOutputs
from .queue_scaling import QueueScaling, ScalingSettings, Step
from .registry import Registry, RegistrySettings
from .service import Service
from .service_settings import ServiceSettings, VolumeSettings
from .settings import SettingsError
from .shared_folder import SharedFolder
from .storage import Storage, StorageSettings
from .work_queue import QueueSettings, WorkQueue

__all__ = [
    "AccessSettings",
    "BatchPool",
    "Cluster",
    "FleetSettings",
    "GpuFleet",
    "HealthCheckSettings",
    "Image",
    "ImageSettings",
    "Images",
    "LoadBalancer",
    "LoadBalancerSettings",
    "Network",
    "NetworkSettings",
    "PoolSettings",
    "PublishedOutputs",
    "QueueScaling",
    "QueueSettings",
    "Registry",
    "RegistrySettings",
    "ScalingSettings",
    "Service",
    "ServiceSettings",
    "SettingsError",
    "SharedFolder",
    "StackSettings",
    "Step",
    "Storage",
    "StorageSettings",
    "VolumeSettings",
    "WorkQueue",
    "build_ecs",
    "default_image",
    "load_settings",
    "stack_name",
    "stack_tags",
]
