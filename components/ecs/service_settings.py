"""The service's settings, and whether its tasks fit the fleet."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal, Self

import pulumi
import pulumi_aws as aws
from pydantic import ConfigDict, Field, model_validator

from ...runner.bert.tasks import TASKS
from ...runner.contract.serving import TOKEN_VARIABLE
from ...runner.outputs import NO_MODEL
from ..config.inputs import OrOutput
from ..config.settings import (
    ComponentSettings,
    FileSystemId,
    GroupIds,
    SecretReference,
    VariableName,
    Variables,
    YamlText,
    matching,
)
from ..ec2.instance_types import InstanceType
from ..ecr.image import ImageReference, ImageSettings, image_problems
from ..iam.access import AccessSettings, access_problems
from ..look_ups import once
from .fleet_settings import FleetSettings, smallest_instance
from .load_balancer_settings import LoadBalancerSettings
from .scaling_settings import ScalingSettings
from .secrets import secret_problems
from .served_model import DEFAULT_MODEL, RUN_MODEL
from .work_queue import QueueSettings, queue_problems

ModelName = Annotated[
    str,
    matching(
        rf"s3://[a-z0-9][a-z0-9.-]{{1,61}}[a-z0-9](/[^*?$]*)?|{RUN_MODEL}|(?!last$|runs/)\w[\w.-]*(/\w[\w.-]*)?(@[0-9a-f]{{40}})?",
        "a model is a hub name, perhaps with @ and a whole commit, a run's whole id or an s3:// prefix. "
        "For a folder, use `rankyard service deploy`",
    ),
]
TaskName = Annotated[str, matching("|".join(TASKS), f"a model's task is one of {', '.join(TASKS)}")]
RoleArn = Annotated[str, matching(r"arn:[\w-]+:iam::\d{12}:role/\S+", "a role is named like arn:aws:iam::ID:role/NAME")]
Folder = Annotated[str, matching(r"(/[^/:]+)+/?", "a folder is an absolute path, like /data")]


class VolumeSettings(ComponentSettings):
    """Configures one mount in the service's container: a folder of the instance, or an EFS file system."""

    path: Folder = Field(description="Where the container sees it.")
    host_path: Folder | None = Field(None, description="A folder of the instance, such as /mnt/scratch for its NVMe.")
    file_system_id: OrOutput[FileSystemId] | None = Field(None, description="An EFS file system, instead of a folder.")
    read_only: bool = Field(False, description="Forbid writing.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.host_path) == bool(self.file_system_id):
            raise ValueError("a volume is either hostPath or fileSystemId. Set one of them")
        return self


class ServiceSettings(ComponentSettings):
    """Configures the ECS service: what its tasks run, how large and how many they are, and how requests reach them."""

    model_config = ConfigDict(protected_namespaces=())  # Or pydantic 2.9 warns of names that start with model_.

    model: OrOutput[ModelName] | None = Field(
        None,
        description="What rankyard's server serves, as `rankyard service deploy` sets it: an s3:// prefix, a run's id, "
        f"`ID/checkpoints/step-N` or a name on the hub. With `{NO_MODEL}`, no task runs yet. Default: {DEFAULT_MODEL}.",
    )
    model_task: TaskName | None = Field(
        None, description="`embed` serves the vectors of any encoder. Default: the model's own task."
    )
    model_pooling: Literal["mean", "cls", "max"] | None = Field(
        None, description="For `embed`: mean, cls or max. Default: the model's own, else mean."
    )
    query_prefix: str | None = Field(None, description="For `embed`: read before a query. Default: the model's prompt.")
    document_prefix: str | None = Field(None, description="The same for a document.")
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = Field(
        "auto", description="As `--precision`. int8 is the fastest on a fleet of x86 CPUs."
    )
    truncate: bool = Field(False, description="Cut long texts for clients that do not ask, instead of refusing them.")
    image: ImageSettings = Field(ImageSettings(), description="Your own runs as it is, unless `model` is set.")
    pinned_image: ImageReference | None = Field(
        None, description="Runs in the place of `image`. `rankyard service rollback` sets it."
    )
    command: list[OrOutput[YamlText]] | None = Field(
        None, min_length=1, description="Your command, instead of rankyard's server."
    )
    port: int = Field(8080, ge=1, le=65535, description="The port on which the container listens.")
    environment: Variables = Field({}, description="The container's variables.")
    secrets: dict[VariableName, OrOutput[SecretReference]] = Field(
        {}, description="Variables that ECS fetches: secretsmanager:NAME, ssm:/NAME, or an ARN of either."
    )
    token: OrOutput[SecretReference] | None = Field(
        None, description="The secret that rankyard's server demands of HTTP requests, as a bearer token."
    )
    shell: bool = Field(False, description="Allow ECS Exec into the tasks.")
    gpus: int | None = Field(None, ge=0, description="GPUs for each task. Default: one, if the instance has any.")
    vcpus: float | None = Field(None, ge=0.125, description="Default: the task's share of the instance, by GPUs.")
    memory_mib: int | None = Field(None, ge=128, description="Default: the task's share of the instance, by GPUs.")
    shared_memory_mib: int | None = Field(None, ge=1, description="The size of /dev/shm. Default: half the memory.")
    volumes: list[VolumeSettings] = Field([], description="Folders of the instance, and EFS file systems.")
    security_group_ids: GroupIds = Field([], description="More groups for tasks, as EFS may need.")
    access: AccessSettings = Field(AccessSettings(), description="Your data that tasks may read and write.")
    task_role_arn: OrOutput[RoleArn] | None = Field(None, description="Your own task role, used as it is.")
    tasks: int = Field(1, ge=0, le=5000, description="How many tasks run, without `scaling`.")
    allow_downtime: bool = Field(
        False, description="Stop the old tasks before the new ones start, so that one instance is enough."
    )
    wait: bool = Field(True, description="Make `up` wait until the new tasks are healthy, and fail on a rollback.")
    load_balancer: LoadBalancerSettings | None = Field(None, description="HTTP. `{}` is a new internal load balancer.")
    queue: QueueSettings | None = Field(None, description="SQS. `{}` is a new queue with a dead-letter queue.")
    scaling: ScalingSettings | None = Field(None, description="Task counts by the queue, requests or the time.")

    @property
    def served_model(self) -> str | None:
        """The model that rankyard's server serves, or None when the container runs your own program."""
        if self.model:
            return self.model
        if self.command or self.deployed_image.is_own:
            return None
        return DEFAULT_MODEL

    @property
    def most_tasks(self) -> int:
        """The most tasks that the service is ever set to run."""
        if not (scaling := self.scaling):
            return self.tasks
        return max(scaling.bounds(entry)[1] for entry in (None, *scaling.schedule))

    @property
    def first_tasks(self) -> int:
        """How many tasks a new service starts with."""
        return 0 if self.model == NO_MODEL else self.scaling.bounds()[0] if self.scaling else self.tasks

    @property
    def deployed_image(self) -> ImageSettings:
        """`pinned_image` if there is one, and else `image`."""
        return ImageSettings(name=self.pinned_image) if self.pinned_image else self.image

    @property
    def has_token(self) -> bool:
        """Whether its tasks are given a token to demand."""
        return TOKEN_VARIABLE in self.all_secrets

    @property
    def all_secrets(self) -> dict[str, OrOutput[str]]:
        """`secrets`, with the token."""
        return self.secrets | ({TOKEN_VARIABLE: self.token} if self.token else {})


@dataclass(frozen=True)
class TaskSize:
    gpus: int
    cpu_units: int  # 1024 to a vCPU.
    memory_mib: int
    shared_memory_mib: int


def task_size(settings: ServiceSettings, instance: InstanceType) -> TaskSize:
    gpus = min(instance.gpus, 1) if settings.gpus is None else settings.gpus
    tasks_per_instance = max(instance.gpus // gpus, 1) if gpus else 1
    cpu_units = round(settings.vcpus * 1024) if settings.vcpus else instance.vcpus * 1024 // tasks_per_instance
    memory_mib = settings.memory_mib or instance.memory_mib // tasks_per_instance
    return TaskSize(gpus, cpu_units, memory_mib, settings.shared_memory_mib or memory_mib // 2)


def service_problems(
    settings: ServiceSettings, fleet: FleetSettings, key: str, opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    """`key` is where the settings stand, such as services.embed."""
    found = [f"{key}.{problem}" for problem in _contradictions(settings)]
    found += image_problems(settings.deployed_image, f"{key}.image", opts)
    found += access_problems(settings.access, f"{key}.access")
    references = {f"{key}.secrets.{name}": each for name, each in settings.secrets.items()}
    references[f"{key}.token"] = settings.token
    if settings.load_balancer and settings.load_balancer.oidc:
        references[f"{key}.loadBalancer.oidc.clientSecret"] = settings.load_balancer.oidc.client_secret
    found += secret_problems(references, opts)
    if settings.queue:
        found += queue_problems(settings.queue, f"{key}.queue", opts)
    if instance := smallest_instance(fleet, opts):  # If not, the fleet says so.
        found += [f"{key}.{problem}" for problem in _size_problems(settings, instance)]
    return found


def _contradictions(settings: ServiceSettings) -> list[str]:
    found, access = [], settings.access
    if settings.model and settings.command:
        found.append("model is for rankyard's server, but command runs something else. Remove one.")
    of_embedder = {
        "modelPooling": settings.model_pooling,
        "queryPrefix": settings.query_prefix,
        "documentPrefix": settings.document_prefix,
    }
    of_server = {
        "modelTask": settings.model_task,
        "truncate": settings.truncate,
        "precision": settings.precision != "auto",
    }
    for key in (key for key, value in (of_server | of_embedder).items() if value):
        if not settings.served_model:
            found.append(f"{key} is for rankyard's server, but your own program runs. Remove it.")
        elif key in of_embedder and settings.model_task not in (None, "embed"):
            found.append(f"{key} is for embed, but modelTask is {settings.model_task}. Remove one.")
    variables = () if isinstance(settings.environment, pulumi.Output) else settings.environment
    for name in sorted(settings.secrets.keys() & variables):
        found.append(f"secrets has {name}, but so has environment. Keep one.")
    if len({volume.path.rstrip("/") for volume in settings.volumes}) < len(settings.volumes):
        found.append("volumes has two at one path, but a container can see only one. Move the other.")
    if settings.task_role_arn and (access.readable or access.policies):
        found.append("access would be ignored, as taskRoleArn is used as it is. Put those grants on your role.")
    if settings.token and not settings.served_model:
        found.append(
            "token is checked by rankyard's server, but your own program runs, so it would guard nothing. Use "
            f"loadBalancer.oidc, or have your program check a token, and pass that as secrets.{TOKEN_VARIABLE}."
        )
    elif settings.token and TOKEN_VARIABLE in settings.secrets:
        found.append(f"token sets {TOKEN_VARIABLE}, but so does secrets. Keep one.")
    if scaling := settings.scaling:
        if scaling.steps and not settings.queue:
            found.append("scaling counts a queue's messages, but there is no queue. Add `queue: {}`.")
        if scaling.requests_per_minute and not settings.load_balancer:
            found.append("scaling counts HTTP requests, but there is no load balancer. Add `loadBalancer: {}`.")
        if "tasks" in settings.model_fields_set:
            found.append(f"tasks is {settings.tasks}, but scaling sets the count. Remove one.")
        if settings.load_balancer and scaling.steps and scaling.steps[0].tasks == 0:
            found.append(
                "scaling starts at 0 tasks, but HTTP requests would not start one. Make the first step 1 task."
            )
    return found


def _size_problems(settings: ServiceSettings, instance: InstanceType) -> list[str]:
    size = task_size(settings, instance)
    if settings.precision == "int8" and (size.gpus or instance.architecture != "amd64"):
        return ["precision is int8, which needs x86 CPUs and no GPU. Remove it, or choose a type such as c7i.xlarge."]
    if settings.precision == "fp16" and not size.gpus:
        return ["precision is fp16, which needs a GPU. Remove it, or choose int8."]
    needs = [
        ("gpus", size.gpus, instance.gpus),
        ("vcpus", size.cpu_units / 1024, instance.vcpus),
        ("memoryMiB", size.memory_mib, instance.memory_mib),
    ]
    found = [
        f"{key} is {need:.10g}, but a task on {instance.name} can have {most}. Lower it, or change fleet.instanceType."
        for key, need, most in needs
        if need > most
    ]
    if size.shared_memory_mib > size.memory_mib:
        found.append(
            f"sharedMemoryMiB is {size.shared_memory_mib}, but the task's memory is {size.memory_mib}. Lower it."
        )
    if instance.architecture != "amd64" and not settings.deployed_image.name:
        found.append(f"image is built for amd64, but {instance.name} is {instance.architecture}. Set image.name.")
    return found


def rollout_problems(
    services: Collection[ServiceSettings], fleet: FleetSettings, opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    """Whether the fleet holds all their tasks while one `up` gives each a new version."""
    instance = smallest_instance(fleet, opts)
    if instance is None or any(_size_problems(each, instance) for each in services):  # Those are reported as such.
        return []
    # A rollout starts every new task before it stops an old one, and a task that finds no room fails in the end.
    counts = [each.most_tasks * (1 if each.allow_downtime else 2) for each in services]
    fits = [_tasks_per_instance(each, instance, opts) for each in services]
    needed = math.ceil(sum(map(Fraction, counts, fits)))
    if needed <= fleet.max_instances:
        return []
    can_stop = (
        "" if all(each.allow_downtime for each in services) else " Or set allowDowntime, to stop old tasks first."
    )
    return [
        f"fleet.maxInstances is {fleet.max_instances}, but a rollout runs {sum(counts)} tasks at once, which need "
        f"{needed} instances. Raise it to {needed}; only running instances are billed.{can_stop}"
    ]


def _tasks_per_instance(settings: ServiceSettings, instance: InstanceType, opts: pulumi.InvokeOptions | None) -> int:
    size = task_size(settings, instance)
    interfaces = once(aws.ec2.get_instance_type)(instance_type=instance.name, opts=opts).maximum_network_interfaces
    limits = [instance.vcpus * 1024 // size.cpu_units, instance.memory_mib // size.memory_mib]
    if size.gpus:
        limits.append(instance.gpus // size.gpus)
    if interfaces:
        limits.append(max(int(interfaces) - 1, 1))  # Each task takes one, and the host keeps one.
    return min(limits)
