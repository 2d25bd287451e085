"""A whole stack's settings: read from Pulumi's configuration, and checked before anything is created."""

import copy
import re
from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import Annotated, Any

import pulumi
from pydantic import Field, ValidationError

from ...runner.base.routes import needed_endpoints
from ...runner.base.validation import Location, problems
from ...runner.errors import did_you_mean
from ...runner.images.names import ImageName, ecr_home
from ...runner.outputs import camel_key
from ..batch.pool_settings import PoolSettings, pool_problems
from ..ecr.registry import RegistrySettings, registry_problems
from ..ecs.served_model import is_on_hub, model_problems
from ..ecs.serving_settings import EcsSettings, ecs_problems
from ..iam.policies import Account
from ..iam.role_settings import RoleSettings
from ..iam.user_policies import size_problems
from ..operations.alerts import AlertSettings, BudgetSettings, alert_problems
from ..operations.limits import LimitSettings
from ..operations.retention import RetentionSettings
from ..storage.bucket import StorageSettings, storage_problems
from ..vpc.network_settings import NetworkSettings, network_problems, network_zones
from .data_guard import data_problems, with_unrecorded
from .deployed import data_records, deployed_outputs
from .errors import refuse
from .own_keys import configured_values
from .settings import FileSystemId, YamlText, matching
from .stores_on_aws import store_problems

# Short enough that an IAM role, which has 64 characters, can carry the names of the stack and the pool.
PoolName = Annotated[
    str, matching(r"[a-z][a-z0-9_-]{0,19}", "a pool's name is up to 20 of a-z, 0-9, - and _, starting with a letter")
]
_TAG_TEXT = r"[\w .:/=+@-]"
TagKey = Annotated[
    str,
    matching(
        rf"(?!(?i:aws:)){_TAG_TEXT}{{1,128}}",
        "a tag's key is up to 128 letters, digits and _.:/=+-@, not aws:",
        re.UNICODE,
    ),
]
TagValue = Annotated[
    YamlText,
    matching(rf"{_TAG_TEXT}{{1,256}}", "a tag's value is 1 to 256 letters, digits, spaces and _.:/=+-@", re.UNICODE),
]
SecretsPrefix = Annotated[
    str, matching(r"/?[\w.-][\w./-]*", "a prefix is letters, digits and _.-/ with no wildcard. Write it like team/ml/")
]
# A program that makes each part itself passes on only the settings that it knew of. By number: those that each added.
_ADDED_BY_PROGRAM = {
    2: ("permissions_boundary", "role_path", "limits", "alerts", "budget", "controller", "retention"),
    3: ("protect", "hardened", "network.nat"),
}
NEWEST_PROGRAM = max(_ADDED_BY_PROGRAM)


class StackSettings(EcsSettings, RoleSettings):
    """Configures a whole stack. Its fields are the keys of Pulumi.STACK.yaml, which `load_settings` reads."""

    extends: str | None = Field(None, description="Another stack, whose settings these are merged over, key by key.")
    pools: dict[PoolName, PoolSettings] = Field({}, description="Batch pools, by name.")
    default_pool: str | None = Field(None, description="The pool of jobs that name none. Default: the only pool.")
    network: NetworkSettings = Field(NetworkSettings(), description="A new VPC, or your own.")
    registry: RegistrySettings = Field(RegistrySettings(), description="The ECR repository.")
    storage: StorageSettings = Field(StorageSettings(), description="The bucket for runs, and the log group.")
    shared_file_system_id: FileSystemId | None = Field(
        None, description="Your own EFS file system for pools with `sharedFolder`. Default: a new one."
    )
    secrets_prefix: SecretsPrefix | None = Field(
        None, description="Jobs may read the secrets and parameters whose names start so. Default: PROJECT/STACK/."
    )
    delete_data: bool = Field(
        False,
        description="Let a destroy, or an edit, delete the bucket, pushed images, the EFS file system and queues.",
    )
    protect: bool = Field(
        False, description="Guard what holds data, and the load balancer, against deletion by Pulumi or in the console."
    )
    hardened: bool = Field(
        False, description="Turn on flow logs, access logs and immutable tags, and encrypt with a key of your account."
    )
    leave_behind: list[str] = Field(
        [], description="Buckets, repositories, file systems, queues and keys that the stack may stop using. They stay."
    )
    limits: LimitSettings | None = Field(None, description="A default and a greatest time and cost for each run.")
    alerts: AlertSettings | None = Field(None, description="Where the budget and the service report trouble.")
    budget: BudgetSettings | None = Field(None, description="Dollars a month, with alerts. It needs `alerts`.")
    controller: bool = Field(True, description="Look after runs with a Lambda function. Spot and `fallback` need it.")
    retention: RetentionSettings | None = Field(None, description="Ages past which things are deleted. Default: never.")
    renamed_from: str | None = Field(None, description="After `pulumi stack rename`: the stack's first name.")
    tags: dict[TagKey, TagValue] = Field({}, max_length=40, description="Tags for every resource that takes them.")

    @property
    def needs_shared_folder(self) -> bool:
        """Whether the stack must create an EFS file system: a pool wants one, and the user has named none."""
        return not self.shared_file_system_id and any(pool.shared_folder for pool in self.pools.values())

    @property
    def endpoints(self) -> list[str]:
        """The AWS services that the stack's instances use, as `Network` takes them."""
        services = self.all_services.values()
        shells = any(pool.shell for pool in self.pools.values()) or any(each.shell for each in services)
        return needed_endpoints(jobs=bool(self.pools), queues=any(each.queue for each in services), shells=shells)

    @property
    def kms_keys(self) -> list[str | None]:
        """The KMS keys of everything that jobs read from S3. The bucket's comes first, and is None if it has none."""
        keys = [self.storage.kms_key]
        for pool in self.pools.values():
            keys += pool.access.kms_keys
        return keys


def stack_name() -> str:
    """Make the prefix for the names of the running stack's resources.

    Two stacks may get the same prefix. It is Pulumi's random suffix that keeps their resources from clashing.

    Returns:
        "rankyard-" and up to 15 characters of the stack's name, or of `renamedFrom`, such as rankyard-dev.
    """
    slug = re.sub("[^a-z0-9]+", "-", (pulumi.Config().get("renamedFrom") or pulumi.get_stack()).lower())[:15].strip("-")
    return f"rankyard-{slug or 'stack'}"


def stack_tags(settings: StackSettings) -> dict[str, str]:
    """Make the tags for the running stack's resources.

    Args:
        settings: The stack's settings.

    Returns:
        rankyard:project and rankyard:stack, together with `settings.tags`, which take precedence.
    """
    return {"rankyard:project": pulumi.get_project(), "rankyard:stack": pulumi.get_stack()} | settings.tags


def load_settings(*, program: int = 1, own_keys: Collection[str] = ()) -> StackSettings:
    """Read the running stack's configuration, and check it against AWS before anything is created.

    Args:
        program: Which settings the program passes on. With 2, also those of roles, `limits`, `alerts`, `budget`,
            `controller` and `retention`. With 3, also `protect`, `hardened` and `network.nat`. A setting that the
            program would ignore is refused.
        own_keys: The keys of the project's configuration that are the program's own. They are left alone.

    Returns:
        The settings, with the defaults of `default_pool` and `secrets_prefix` filled in.

    Raises:
        SettingsError: The configuration cannot work, or would lose data. The message lists every problem at once.
    """
    values, found = configured_values(StackSettings, own_keys)
    settings, invalid = parse_settings(values)
    found += [*invalid, *_ignored_problems(settings, program), *_problems_on_aws(settings)]
    # With a faulty key left out, the rest would look like an edit that it is not.
    refuse(found or _problems_with_deployed(settings))
    if len(settings.pools) > 1 and not settings.default_pool:
        pulumi.log.warn(
            f"There are several pools and no defaultPool, so every job must name one with --pool. "
            f"Set defaultPool to one of {', '.join(settings.pools)}."
        )
    if not settings.pools and not settings.fleet:
        pulumi.log.warn("This stack has no pools and no fleet, so nothing can run on it. Start from Pulumi.dev.yaml.")
    only_pool = next(iter(settings.pools)) if len(settings.pools) == 1 else None
    defaults = {
        "default_pool": settings.default_pool or only_pool,
        "secrets_prefix": settings.secrets_prefix
        or f"{pulumi.get_project()}/{settings.renamed_from or pulumi.get_stack()}/",
    }
    return settings.model_copy(update=defaults)


def parse_settings(values: Mapping[str, Any]) -> tuple[StackSettings, list[str]]:
    """Validate the values without AWS. Returns the settings with their faulty keys left out, and the problems.

    Leaving keys out lets the caller check the rest against AWS, and so report everything in one go.
    """
    remaining = copy.deepcopy(dict(values))
    found: list[str] = []
    while True:
        try:
            settings = StackSettings.model_validate(remaining)
            break
        except ValidationError as error:
            faults = problems(error, StackSettings)
            if not found:  # Later rounds see only the gaps that removing has made.
                found = [fault.message for fault in faults]
            _remove(remaining, faults[0].location)
    pools = values.get("pools")
    pool_names = list(pools) if isinstance(pools, dict) else []
    found += _default_pool_problems(settings.default_pool, pool_names)
    return settings, found + _fallback_problems(settings, pool_names)


def _fallback_problems(settings: StackSettings, pools: Collection[str]) -> list[str]:
    found = []
    for name, pool in settings.pools.items():
        others = [other for other in pools if other != name]
        found += [
            f"pools.{name}.fallback has {other}, but that is no other pool. {did_you_mean(other, others)}"
            for other in pool.fallback
            if other not in others
        ]
        if (pool.spot or pool.fallback) and not settings.controller:
            found.append(f"pools.{name} has spot or fallback, but those need the controller. Remove controller: false.")
    return found


def _default_pool_problems(name: str | None, pools: Collection[str]) -> list[str]:
    if name is None or name in pools:
        return []
    return [f"defaultPool is {name}, but there is no such pool. {did_you_mean(name, pools)}"]


def _remove(values: dict[str, Any], location: Location) -> None:
    """Delete the deepest key that exists on the way to `location`, or everything if there is none."""
    deepest: tuple[dict[str, Any], str] | None = None
    current: Any = values
    for part in location:
        if not isinstance(current, dict) or part not in current:
            break
        deepest = (current, str(part))
        current = current[part]
    if deepest is None:
        values.clear()
    else:
        parent, key = deepest
        del parent[key]


def _ignored_problems(settings: StackSettings, program: int) -> list[str]:
    found = [
        f"{'.'.join(map(camel_key, name.split('.')))} is set, but __main__.py was written for an earlier release "
        "and would ignore it. Renew it with `rankyard stack init --update`."
        for number, names in _ADDED_BY_PROGRAM.items()
        for name in names
        if program < number and attrgetter(name)(settings) != attrgetter(name)(StackSettings())
    ]
    if settings.retention and not settings.controller:
        found.append("retention is set, but it is the controller that deletes. Remove controller: false.")
    if settings.protect and settings.delete_data:
        found.append("protect and deleteData are both true, but each undoes the other. Set one to false.")
    if settings.budget and not settings.alerts:
        found.append("budget would have nobody to tell. Add `alerts`, with `emails` or a `topicArn`.")
    return found


def _problems_with_deployed(settings: StackSettings) -> list[str]:
    outputs = deployed_outputs()
    records = with_unrecorded(settings, data_records(), outputs, stack_name())
    found = data_problems(settings, records, outputs, stack_name()) or store_problems(settings, records)
    bucket = settings.storage.name if settings.storage.existing else outputs.bucket if outputs else None
    for name, service in settings.all_services.items():
        if service.model and not (settings.renamed_from and not outputs):
            found += model_problems(service.model, settings.key_of(name), bucket)
    return found


def _internet_problems(settings: StackSettings) -> list[str]:
    """What instances would fetch from the internet, although `network.nat` gives them no way there."""
    images = {f"pools.{name}": pool.image for name, pool in settings.pools.items()}
    found, fault = [], "but with network.nat: none instances cannot reach it"
    for name, service in settings.all_services.items():
        images[key := settings.key_of(name)] = service.deployed_image
        if is_on_hub(service.served_model):
            found.append(f"{key}.model is on the hub, {fault}. Set it to none, then run `rankyard service deploy`.")
    for key, image in images.items():
        home = ecr_home(ImageName.parse(image.name).host) if image.name else None
        if image.name and (not home or home[1] != Account.look_up().region):
            found.append(f"{key}.image is not in this region's ECR, {fault}. Push it there, or set image.baseImage.")
    return found


def _problems_on_aws(settings: StackSettings) -> list[str]:
    found = [*registry_problems(settings.registry), *storage_problems(settings.storage)]
    found += size_problems(stack_name(), list(settings.pools), Account.look_up())
    found += alert_problems(settings.alerts, settings.budget) if settings.alerts else []
    found += _internet_problems(settings) if settings.network.nat == "none" else []
    if network := network_problems(settings.network):
        return [*network, *found]  # Without its zones, nothing can be said about where instances would go.
    zones = network_zones(settings.network)
    for name, pool in settings.pools.items():
        found += pool_problems(pool, zones, f"pools.{name}")
    return found + ecs_problems(settings, settings.network)
