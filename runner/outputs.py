"""StackOutputs: all that a client needs to know about a stack. Pulumi writes it and the runner reads it."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from . import __version__
from .base.validation import problems
from .contract.compatibility.outputs import upgrade_outputs
from .errors import RankyardError, did_you_mean, require_known_format

FORMAT = 2
DEFAULT_SERVICE = "service"  # The name of the one that `service` describes.
NO_MODEL = "none"  # The model of a service that waits for its first.


def outputs_parameter(project: str, stack: str) -> str:
    """The SSM parameter whose value is the s3:// address of the outputs, as a parameter holds only 4 KB."""
    return f"/rankyard/{project}/{stack}/outputs"


def granted_prefix(grant: str) -> str:
    """How all that is within a grant of `access` starts. s3://data/corpus is a folder, and s3://data/corpus* is not."""
    return grant[:-1] if grant.endswith("*") else grant.removesuffix("/") + "/"


def camel_key(field: str) -> str:
    return to_camel(field).replace("Gib", "GiB").replace("Mib", "MiB")


class _Record(BaseModel):
    # Unknown keys are ignored, so that a later release can add outputs within one format.
    model_config = ConfigDict(
        alias_generator=camel_key, populate_by_name=True, serialize_by_alias=True, frozen=True, protected_namespaces=()
    )


class NodeShape(_Record):
    """One node of a pool. `memory_mib` is what a job can be given, which is less than the instance's nominal RAM."""

    instance_type: str
    vcpus: int
    memory_mib: int
    gpus: int = 0
    shared_memory_mib: int
    gaudis: int = 0
    efa_interfaces: int = 0
    architecture: str = "amd64"


class PoolOutputs(_Record):
    image: str
    queue: str
    job_definition: str
    compute_environment: str
    node: NodeShape
    disk_gib: int  # The disk that holds images and containers: the root volume, or NVMe if Docker has it.
    scratch_gib: int = 0  # Instance NVMe, which jobs find at $RANKYARD_SCRATCH; 0 when they work on the root volume.
    max_nodes: int
    zone: str = ""
    subnet_ids: list[str] = []
    security_group_ids: list[str] = []  # The groups that the nodes' own network interfaces get.
    job_role_arn: str = ""
    execution_role_arn: str = ""
    readable: list[str] = []  # What jobs may read outside the stack's bucket, as `access` grants it.
    has_extra_policies: bool = False  # If so, the client cannot tell what else the job role may read.
    shared_folder: str | None = None
    price_per_hour: float | None = None
    spot_types: list[str] = []  # A Spot pool's instance types. `node` is then what all of them have.
    capacity_block: str | None = None
    fallback: list[str] = []
    boot_seconds: int = 0  # What cost estimates add for an instance to boot and pull the image.
    shell_policy_arn: str | None = None  # For those who run `rankyard shell`. With none, the pool allows no shell.


class ControllerOutputs(_Record):
    function: str
    alarms: list[str] = []


class NetworkOutputs(_Record):
    """It has the keys of the `network` setting, so another stack can take it as it is."""

    vpc_id: str
    private_subnet_ids: list[str]
    public_subnet_ids: list[str] = []


class ClusterOutputs(_Record):
    name: str
    capacity_provider: str
    auto_scaling_group: str
    instance_role_arn: str
    security_group_id: str | None = None
    disk_gib: int | None = None  # As a pool's.
    gpus: int = 0
    architecture: str = "amd64"


class ServiceVersion(_Record):
    """What the service runs, as its settings name it."""

    model: str | None = None  # None if it runs the user's own program.
    model_revision: str | None = None  # The commit of a model on the hub.
    model_task: str | None = None
    model_pooling: str | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None
    image: str


class ServiceOutputs(_Record):
    cluster: str
    name: str
    task_definition: str
    task_role_arn: str
    execution_role_arn: str = ""
    url: str | None = None
    load_balancer_dns_name: str | None = None
    queue_url: str | None = None
    dead_letter_queue_url: str | None = None
    results_prefix: str | None = None
    target_group_arn: str | None = None
    listener_arn: str | None = None
    security_group_ids: list[str] = []  # The tasks'.
    load_balancer_security_group_ids: list[str] = []
    key: str = DEFAULT_SERVICE  # Where its settings stand, such as services.embed. Its log streams start so too.
    version: ServiceVersion | None = None
    previous_version: ServiceVersion | None = None  # What a rollback returns to.


class RunLimit(_Record):
    default: int | float | None = None
    max: int | float | None = None


class RunLimits(_Record):
    timeout: RunLimit = RunLimit()
    max_cost: RunLimit = RunLimit()


class StackOutputs(_Record):
    """All that a client needs to know about a deployed stack. It is what `pulumi stack output --json` prints.

    Attributes:
        format: The version of this record.
        release: The release of rankyard that deployed the stack.
        project: The Pulumi project's name.
        stack: The stack's name.
        account: The AWS account's id.
        region: The AWS region.
        registry: The ECR repository's URL.
        bucket: The S3 bucket that holds the runs.
        log_group: The CloudWatch log group of jobs and the service.
        default_pool: The pool of jobs that name none.
        pools: Each Batch pool, by name.
        secrets_prefix: Jobs may read the secrets and parameters whose names start with this.
        cluster: The ECS cluster, if the stack has a fleet.
        service: The ECS service, if the stack has a `service`.
        submitter_policy_arn: The IAM policy for people who submit jobs.
        image_builder_policy_arn: The further policy for those whose jobs bring an image of their own.
        operator_policy_arn: The further policy for those who run `rankyard service`.
        limits: The default and the greatest timeout and max_cost of a run.
        tags: The stack's tags, which its jobs get too.
        alerts_topic_arn: The SNS topic that gets the stack's alerts.
        controller: The Lambda function that reconciles the stack's runs.
        deleter_policy_arn: The further policy for those who run `rankyard delete`.
        services: Each ECS service by name, if the stack has `services`.
        network: The VPC and its subnets, as another stack's `network` setting takes them.
        dashboard: The name of the CloudWatch dashboard, if the stack has a fleet.
    """

    format: int = FORMAT
    release: str = __version__
    project: str
    stack: str
    account: str
    region: str
    registry: str
    bucket: str
    log_group: str
    default_pool: str | None = None
    pools: dict[str, PoolOutputs] = {}
    secrets_prefix: str | None = None
    cluster: ClusterOutputs | None = None
    service: ServiceOutputs | None = None
    submitter_policy_arn: str | None = None
    image_builder_policy_arn: str | None = None
    operator_policy_arn: str | None = None
    limits: RunLimits = RunLimits()
    tags: dict[str, str] = {}
    alerts_topic_arn: str | None = None
    controller: ControllerOutputs | None = None
    deleter_policy_arn: str | None = None
    services: dict[str, ServiceOutputs] = {}
    network: NetworkOutputs | None = None
    dashboard: str | None = None

    @property
    def all_services(self) -> dict[str, ServiceOutputs]:
        """Each service by name, whether the stack has `service` or `services`."""
        return {DEFAULT_SERVICE: self.service} if self.service else self.services

    @classmethod
    def parse(cls, values: Any, source: str) -> "StackOutputs":
        """Read a stack's outputs.

        Args:
            values: What `pulumi stack output --json` prints, decoded.
            source: What to call them in an error, such as the file's name.

        Raises:
            RankyardError: They are incomplete, or come from a later release.
        """
        require_known_format(source, values.get("format") if isinstance(values, dict) else None, FORMAT)
        try:
            return cls.model_validate(upgrade_outputs(values))
        except ValidationError as error:
            found = " ".join(problem.message for problem in problems(error, cls)[:3])
            raise RankyardError(f"{source} is not whole: {found} Bring the stack up again to renew it.") from None

    def pool_name(self, wanted: str | None) -> str:
        """Return the name of the pool that is wanted, or of the default pool if that is None.

        Raises:
            RankyardError: The stack has no such pool, or no default.
        """
        name = wanted or self.default_pool
        if name is None or name not in self.pools:
            fault = f"has no pool {name}" if name else "has no default pool, so name one with --pool"
            raise RankyardError(f"Stack {self.stack} {fault}. {did_you_mean(name or '', self.pools)}")
        return name


def require_current(stack: StackOutputs) -> None:
    """A client's jobs count on the policies and the controller of its own release."""

    def numbers(release: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", release)[:3]]

    if numbers(stack.release) < numbers(__version__):
        raise RankyardError(
            f"Stack {stack.stack} was deployed by rankyard {stack.release}, and this is {__version__}. In the stack's "
            f"project, run `rankyard stack init --update` and `rankyard stack up {stack.stack}`."
        )


def job_owner_tags(stack: StackOutputs) -> dict[str, str]:
    """The tags that say which stack a job belongs to. Its submitters' policy lets them stop no other's."""
    own = {"rankyard:project": stack.project, "rankyard:stack": stack.stack}
    return {key: stack.tags.get(key, value) for key, value in own.items()}
