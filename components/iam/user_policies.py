"""The policies for people: to submit jobs, to bring their own images, and to operate the service."""

from collections.abc import Iterable, Sequence

import pulumi

from ...runner.contract.control.plan import plans_folder
from ...runner.contract.control.run_index import INDEX
from ...runner.contract.run.layout import LEDGER, RECORD_NAME, SWEEP
from ...runner.contract.serving import MODELS
from ...runner.outputs import NodeShape, PoolOutputs, StackOutputs, job_owner_tags, outputs_parameter
from .access import read_statements
from .policies import MOST_IN_POLICY, Account, Statement, allow, document, use_keys

# These calls only read. IAM cannot limit them to a resource, but for those of alarms and quotas.
_ACCOUNT_WIDE_READS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeScalingActivities",
    "batch:DescribeComputeEnvironments",
    "batch:DescribeJobDefinitions",
    "batch:DescribeJobQueues",
    "batch:DescribeJobs",
    "batch:ListJobs",
    "cloudwatch:DescribeAlarms",
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:DescribeNatGateways",
    "ec2:DescribeNetworkAcls",
    "ec2:DescribeRouteTables",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSpotPriceHistory",
    "ec2:DescribeSubnets",
    "ec2:DescribeVpcEndpoints",
    "ecr:GetAuthorizationToken",  # It lets Docker log in, and grants no image.
    "freetier:GetAccountPlanState",
    "pricing:GetProducts",
    "servicequotas:GetServiceQuota",
    "ssm:DescribeParameters",
)
_FOLDERS = ("stack", "blobs", "prepared", "runs", "results", MODELS)
_READ_IMAGES = ("ecr:BatchGetImage", "ecr:DescribeImages", "ecr:GetDownloadUrlForLayer")
_PUSH_IMAGES = (
    "ecr:BatchCheckLayerAvailability",
    "ecr:CompleteLayerUpload",
    "ecr:InitiateLayerUpload",
    "ecr:ListImages",
    "ecr:PutImage",
    "ecr:UploadLayerPart",
)


def submitter_statements(stack: StackOutputs, account: Account, kms_keys: Sequence[str | None]) -> list[Statement]:
    """With the pools' data too, which the client sizes up before it submits, unless IAM would then refuse them."""
    needed = _submitting(stack, account, kms_keys)
    data = read_statements([address for pool in stack.pools.values() for address in pool.readable], account)
    if len(document(needed + data)) <= MOST_IN_POLICY:
        return needed + data
    pulumi.log.warn(
        "The submitters' policy has no room for the pools' access.read and access.write, so it leaves those out. "
        "Jobs still read that data, but submitters need a grant of their own to have it checked first."
    )
    return needed


def job_control_statements(stack: StackOutputs, account: Account) -> list[Statement]:
    """Allow submitting to the stack's pools, and ending the jobs that have its tags."""
    pools, jobs = stack.pools.values(), account.arn("batch", "job/*")
    queues = [account.arn("batch", f"job-queue/{pool.queue}") for pool in pools]
    # One pattern covers the bare name, its revisions, and the definitions that are derived from it.
    definitions = [account.arn("batch", f"job-definition/{pool.job_definition}*") for pool in pools]
    ours = job_owner_tags(stack)
    has_our_tags = {f"aws:ResourceTag/{key}": value for key, value in ours.items()}
    gets_our_tags = {f"aws:RequestTag/{key}": value for key, value in ours.items()}
    return [
        # A tagged SubmitJob needs TagResource on all that it names. "If exists", as AWS does not say that it gives
        # the request's tags for the queue and the definition too.
        *allow(["batch:SubmitJob", "batch:TagResource"], queues + definitions, {"StringEqualsIfExists": gets_our_tags}),
        *allow(["batch:SubmitJob"], [jobs]),
        # The job that is being submitted has no tags yet.
        *allow(["batch:TagResource"], [jobs], {"StringEquals": gets_our_tags, "StringEqualsIfExists": has_our_tags}),
        *allow(["batch:TerminateJob"], [jobs], {"StringEquals": has_our_tags}),
    ]


def use_keys_through_s3(kms_keys: Sequence[str | None]) -> list[Statement]:
    through_s3 = {"StringLike": {"kms:ViaService": "s3.*.amazonaws.com"}}
    return [statement | {"Condition": through_s3} for statement in use_keys(kms_keys)]


def _submitting(stack: StackOutputs, account: Account, kms_keys: Sequence[str | None]) -> list[Statement]:
    """Allow submitting, watching, cancelling and downloading. In a run's folder, only its records can be written."""
    bucket = account.s3_arn(stack.bucket)
    parameter = account.arn("ssm", f"parameter{outputs_parameter(stack.project, stack.stack)}")
    iam = f"arn:{account.partition}:iam::{account.id}"
    own_user = [f"{iam}:user/{path}${{aws:username}}" for path in ("", "*/")]
    own = [f"{bucket}/{plans_folder(stack.project, stack.stack)}/*", f"{bucket}/{INDEX}"]
    records = (RECORD_NAME, LEDGER, SWEEP)
    written = [f"{bucket}/blobs/*", *own, *(f"{bucket}/runs/*/{name}" for name in records)]
    return [
        *allow(_ACCOUNT_WIDE_READS, ["*"]),
        *allow(["ssm:GetParameter"], [parameter]),
        *allow(["sns:ListSubscriptionsByTopic"], [stack.alerts_topic_arn] if stack.alerts_topic_arn else []),
        *job_control_statements(stack, account),
        *allow(["logs:GetLogEvents"], [account.arn("logs", f"log-group:{stack.log_group}:*")]),
        *allow(["s3:ListBucket"], [bucket]),
        *allow(["s3:GetObject"], [*own, *(f"{bucket}/{folder}/*" for folder in _FOLDERS)]),
        *allow(["s3:PutObject", "s3:AbortMultipartUpload"], written),
        # IAM's * also matches slashes, so the grant above would reach into checkpoints/ and model/.
        {"Effect": "Deny", "Action": ["s3:PutObject"], "Resource": [f"{bucket}/runs/*/*/{name}" for name in records]},
        *use_keys_through_s3(kms_keys),
        *allow(_READ_IMAGES, [_repository(stack, account)]),
        # `rankyard check` asks IAM about the caller, and a policy has no way to say "my own role".
        *allow(["iam:GetRole", "iam:SimulatePrincipalPolicy"], [f"{iam}:role/*", *own_user]),
    ]


def image_builder_statements(stack: StackOutputs, account: Account) -> list[Statement]:
    """Allow pushing an image and deriving a job definition for it. These add to the submitter's statements."""
    pools = stack.pools.values()
    derived = [account.arn("batch", f"job-definition/{pool.job_definition}-image-*") for pool in pools]
    roles = [arn for pool in pools for arn in (pool.job_role_arn, pool.execution_role_arn)]
    services = {"StringEquals": {"iam:PassedToService": ["batch.amazonaws.com", "ecs-tasks.amazonaws.com"]}}
    return [
        *allow(["ecr:GetAuthorizationToken"], ["*"]),
        *allow([*_READ_IMAGES, *_PUSH_IMAGES], [_repository(stack, account)]),
        *allow(["batch:RegisterJobDefinition"], derived, {"BoolIfExists": {"batch:Privileged": "false"}}),
        *allow(
            ["batch:RegisterJobDefinition"], [arn for arn, pool in zip(derived, pools, strict=True) if pool.node.gaudis]
        ),
        *allow(["batch:TagResource"], derived),
        *allow(["iam:PassRole"], roles, services),
    ]


def deleter_statements(stack: StackOutputs, account: Account) -> list[Statement]:
    """Allow `rankyard delete`. These add to the submitter's statements."""
    bucket = account.s3_arn(stack.bucket)
    return allow(["s3:DeleteObject"], [f"{bucket}/{folder}/*" for folder in ("runs", "blobs/keys", "blobs/stops")])


def operator_statements(stack: StackOutputs, account: Account, kms_key: str | None = None) -> list[Statement]:
    """Allow `rankyard service status`, `logs`, `predict` and `redrive`. These add to the submitter's statements."""

    def queues(urls: Iterable[str | None]) -> list[str]:
        return [account.arn("sqs", url.rpartition("/")[2]) for url in urls if url]

    services = stack.all_services.values()
    queue = queues(each.queue_url for each in services)
    dead_letters = queues(each.dead_letter_queue_url for each in services)
    clusters = sorted({account.arn("ecs", f"cluster/{each.cluster}") for each in services})
    in_cluster = {"ArnEquals": {"ecs:cluster": clusters}}
    through_sqs = {"StringEquals": {"kms:ViaService": f"sqs.{account.region}.amazonaws.com"}}
    moving = ["sqs:DeleteMessage", "sqs:ListMessageMoveTasks", "sqs:ReceiveMessage", "sqs:StartMessageMoveTask"]
    return [
        *allow(["ecs:DescribeServices", "ecs:DescribeTasks", "ecs:ListTasks"], ["*"], in_cluster),
        *allow(["elasticloadbalancing:DescribeTargetHealth"], ["*"]),
        *allow(["logs:FilterLogEvents"], [account.arn("logs", f"log-group:{stack.log_group}:*")]),
        *allow(["sqs:GetQueueAttributes"], queue + dead_letters),
        *allow(["sqs:SendMessage"], queue),
        *allow(moving, dead_letters),
        *(statement | {"Condition": through_sqs} for statement in use_keys([kms_key] if queue else [])),
    ]


def size_problems(prefix: str, pools: Sequence[str], account: Account) -> list[str]:
    """Whether the policies will fit, judged with names as long as those that Pulumi has yet to choose."""
    name = f"{prefix}-runs-1234567"
    node = NodeShape(instance_type="", vcpus=0, memory_mib=0, shared_memory_mib=0)

    def stand_in(pool: str) -> PoolOutputs:
        role = f"arn:{account.partition}:iam::{account.id}:role/{prefix}-{pool}"
        return PoolOutputs(
            image="",
            queue=f"{prefix}-{pool}-1234567",
            job_definition=f"{prefix}-{pool}-1234567",
            compute_environment="",
            node=node,
            disk_gib=0,
            max_nodes=0,
            job_role_arn=f"{role}-job-1234567",
            execution_role_arn=f"{role}-execution-1234567",
        )

    stack = StackOutputs(
        project=prefix,
        stack=prefix,
        account=account.id,
        region=account.region,
        registry=f"host/{name}",
        bucket=name,
        log_group=name,
        pools={pool: stand_in(pool) for pool in pools},
    )
    size = max(len(document(_submitting(stack, account, []))), len(document(image_builder_statements(stack, account))))
    if size <= MOST_IN_POLICY:
        return []
    return [
        f"{len(pools)} pools make a policy of about {size:,} characters, but IAM takes {MOST_IN_POLICY:,}. "
        "Give them shorter names, or divide them between two stacks."
    ]


def _repository(stack: StackOutputs, account: Account) -> str:
    return account.arn("ecr", f"repository/{stack.registry.partition('/')[2]}")
