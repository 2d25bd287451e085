"""Pulumi components, each usable alone. The names below are public; the modules that hold them are not."""

from importlib.util import find_spec

from ..runner.errors import missing_extra

if not all(find_spec(package) for package in ("pulumi", "pulumi_aws", "pulumi_docker")):
    raise missing_extra("infra", "Using the components")

from .batch.pool import BatchPool
from .batch.pool_settings import PoolSettings, default_image
from .config.errors import SettingsError
from .config.stack_settings import StackSettings, load_settings, stack_name, stack_tags
from .ecr.image import Image, Images, ImageSettings
from .ecr.registry import Registry, RegistrySettings
from .ecs.cluster import Cluster
from .ecs.fleet import GpuFleet
from .ecs.fleet_settings import FleetSettings
from .ecs.listener import Listener
from .ecs.load_balancer import LoadBalancer
from .ecs.load_balancer_settings import HealthCheckSettings, LoadBalancerSettings, OidcSettings
from .ecs.scaling import QueueScaling
from .ecs.scaling_settings import ScalingSettings, ScheduleEntry, Step
from .ecs.service import Service
from .ecs.service_settings import ServiceSettings, VolumeSettings
from .ecs.serving import build_ecs
from .ecs.work_queue import QueueSettings, WorkQueue
from .environment import Environment, build_environment
from .iam.access import AccessSettings
from .iam.role_settings import RoleSettings
from .operations.alerts import Alerts, AlertSettings, BudgetSettings
from .operations.limits import CostLimits, LimitSettings, TimeoutLimits
from .operations.retention import RetentionSettings
from .operations.safeguards import Hardening, Safeguards
from .published_outputs import PublishedOutputs
from .storage.bucket import Storage, StorageSettings
from .storage.shared_folder import SharedFolder
from .vpc.network import Network
from .vpc.network_settings import NetworkSettings

__all__ = [
    "AccessSettings",
    "AlertSettings",
    "Alerts",
    "BatchPool",
    "BudgetSettings",
    "Cluster",
    "CostLimits",
    "Environment",
    "FleetSettings",
    "GpuFleet",
    "Hardening",
    "HealthCheckSettings",
    "Image",
    "ImageSettings",
    "Images",
    "LimitSettings",
    "Listener",
    "LoadBalancer",
    "LoadBalancerSettings",
    "Network",
    "NetworkSettings",
    "OidcSettings",
    "PoolSettings",
    "PublishedOutputs",
    "QueueScaling",
    "QueueSettings",
    "Registry",
    "RegistrySettings",
    "RetentionSettings",
    "RoleSettings",
    "Safeguards",
    "ScalingSettings",
    "ScheduleEntry",
    "Service",
    "ServiceSettings",
    "SettingsError",
    "SharedFolder",
    "StackSettings",
    "Step",
    "Storage",
    "StorageSettings",
    "TimeoutLimits",
    "VolumeSettings",
    "WorkQueue",
    "build_ecs",
    "build_environment",
    "default_image",
    "load_settings",
    "stack_name",
    "stack_tags",
]
