"""The settings of a stack's fleet and services, and whether they work together."""

import zlib
from itertools import combinations
from typing import Annotated, Self

from pydantic import Field, model_validator

from ...runner.outputs import DEFAULT_SERVICE, camel_key
from ..config.settings import ComponentSettings, matching
from ..vpc.network_settings import NetworkSettings, network_zones
from .fleet_settings import FleetSettings, fleet_problems, smallest_instance
from .load_balancer_settings import BALANCER_KEYS, LoadBalancerSettings, admission_problems, load_balancer_problems
from .service_settings import ServiceSettings, rollout_problems, service_problems

ServiceName = Annotated[
    str, matching(r"[a-z][a-z0-9-]{0,19}", "a service's name is up to 20 of a-z, 0-9 and -, starting with a letter")
]
_LAST_PRIORITY = 50000


class EcsSettings(ComponentSettings):
    """Configures the serving half of a stack."""

    fleet: FleetSettings | None = Field(None, description="An ECS cluster and its GPU instances. Default: none.")
    service: ServiceSettings | None = Field(None, description="A service on that cluster. Default: none.")
    services: dict[ServiceName, ServiceSettings] = Field(
        {}, description="Instead of `service`: several, by name. They share one load balancer, each at `/NAME/`."
    )

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.service and self.services:
            raise ValueError(f"service and services are both set. Move the first to services.{DEFAULT_SERVICE}")
        return self

    @property
    def all_services(self) -> dict[str, ServiceSettings]:
        """Each service by name, with the path and the priority of its rule filled in."""
        if self.service:
            return {DEFAULT_SERVICE: self.service}
        return {name: _with_rule(name, each) for name, each in self.services.items()}

    @property
    def shared_rules(self) -> dict[str, LoadBalancerSettings]:
        """Those of the services that are on the stack's own load balancer."""
        rules = {name: each.load_balancer for name, each in self.all_services.items()}
        return {name: rule for name, rule in rules.items() if rule and not rule.listener_arn}

    def key_of(self, name: str) -> str:
        """Say where a service's settings stand, or stood."""
        return DEFAULT_SERVICE if name == DEFAULT_SERVICE and not self.services else f"services.{name}"


def _with_rule(name: str, service: ServiceSettings) -> ServiceSettings:
    """Both follow from the name alone, so that another service moves nothing. The one with no path comes last."""
    if not (rule := service.load_balancer) or rule.listener_arn:
        return service
    is_bare = not (rule.path_patterns or rule.host_names)
    takes_the_rest = is_bare and name == DEFAULT_SERVICE
    priority = _LAST_PRIORITY if takes_the_rest else 1000 + zlib.crc32(name.encode()) % (_LAST_PRIORITY - 1000)
    paths = [f"/{name}/*"] if is_bare and not takes_the_rest else rule.path_patterns
    rule = rule.model_copy(update={"priority": rule.priority or priority, "path_patterns": paths})
    return service.model_copy(update={"load_balancer": rule})


def sharing_problems(settings: EcsSettings) -> list[str]:
    found = []
    for (name, one), (other_name, other) in combinations(settings.shared_rules.items(), 2):
        both = f"services.{name} and services.{other_name} share a load balancer"
        if differing := [camel_key(key) for key in BALANCER_KEYS if getattr(one, key) != getattr(other, key)]:
            found.append(f"{both}, but differ in its {' and '.join(differing)}. Give them the same.")
        if (one.host_names, one.path_patterns) == (other.host_names, other.path_patterns):
            found.append(f"{both}, and match the same requests. Give each its own pathPatterns or hostNames.")
        elif one.priority == other.priority:
            found.append(f"{both}, and have the priority {one.priority}. Set another loadBalancer.priority for one.")
    return found


def ecs_problems(settings: EcsSettings, network: NetworkSettings) -> list[str]:
    """Every problem with the fleet and the services, found before anything is created."""
    fleet, services, zones = settings.fleet, settings.all_services, network_zones(network)
    if fleet is None:
        return (
            ["A service has no instances to run on. Add `fleet: {}` for two g4dn.xlarge at most."] if services else []
        )
    found = [*fleet_problems(fleet, zones), *rollout_problems(services.values(), fleet), *sharing_problems(settings)]
    instance = smallest_instance(fleet)
    task_zones = [zone for zone in zones if instance and zone in instance.zones]
    for name, service in services.items():
        key = settings.key_of(name)
        found += service_problems(service, fleet, key)
        if rule := service.load_balancer:
            faults = load_balancer_problems(rule, network, task_zones, f"{key}.loadBalancer")
            found += faults or admission_problems(rule, f"{key}.loadBalancer", has_token=service.has_token)
    return found
