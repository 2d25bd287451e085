"""Who the caller is, and whether they may submit a job."""

import hashlib
from collections.abc import Iterator

from botocore.exceptions import ClientError

from ..base.aws import Aws
from ..outputs import PoolOutputs, StackOutputs, job_owner_tags
from .findings import Finding, is_denied

_TEST_BLOB = b"rankyard check\n"


def check_credentials(caller: str, stack: StackOutputs) -> Finding:
    if caller.split(":")[4] != stack.account:
        detail = f"You are {caller}, but the stack is in account {stack.account}."
        return Finding("Credentials", "fail", detail, "Choose that account's profile with --profile.")
    return Finding("Credentials", "pass", f"You are {caller}.")


def check_permissions(aws: Aws, stack: StackOutputs, pool: PoolOutputs, *, own_image: bool) -> Finding:
    """Asks IAM about the calls that cannot be tried without starting or stopping something."""
    if (caller := aws.caller).endswith(":root"):
        return Finding("Permissions", "warn", "You are the account's root user.", "Use a role with submitterPolicyArn.")
    principal, partition = _principal(aws, caller), caller.split(":")[1]
    denied: dict[str, None] = {}
    for action, resource in _needed(partition, stack, pool, own_image):
        context = {"aws:RequestedRegion": stack.region, "iam:PassedToService": "batch.amazonaws.com"}
        for key, value in job_owner_tags(stack).items():  # The job is submitted with them, and then has them.
            context |= {f"aws:RequestTag/{key}": value, f"aws:ResourceTag/{key}": value}
        results = aws.client("iam").simulate_principal_policy(
            PolicySourceArn=principal,
            ActionNames=[action],
            ResourceArns=[resource],
            ContextEntries=[
                {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                for key, value in context.items()
            ],
        )["EvaluationResults"]
        if not results or any(result["EvalDecision"] != "allowed" for result in results):
            denied[action] = None
    if denied:
        policies = [stack.submitter_policy_arn or "submitterPolicyArn"]
        if own_image:
            policies.append(stack.image_builder_policy_arn or "imageBuilderPolicyArn")
        remedy = f"Ask for {' and '.join(policies)} to be attached to {principal}."
        return Finding("Permissions", "fail", f"IAM does not allow you {', '.join(denied)}.", remedy)
    return Finding("Permissions", "pass", "IAM allows you to submit, watch and cancel jobs.")


def _principal(aws: Aws, caller: str) -> str:
    """The caller's user or role. A session's ARN leaves out its role's path, so the role is looked up."""
    _, partition, _, _, account, resource = caller.split(":", 5)
    if not resource.startswith("assumed-role/"):
        return caller
    name = resource.split("/")[1]
    try:
        return str(aws.client("iam").get_role(RoleName=name)["Role"]["Arn"])
    except ClientError:
        return f"arn:{partition}:iam::{account}:role/{name}"


def _needed(partition: str, stack: StackOutputs, pool: PoolOutputs, own_image: bool) -> Iterator[tuple[str, str]]:
    def arn(service: str, resource: str) -> str:
        return f"arn:{partition}:{service}:{stack.region}:{stack.account}:{resource}"

    queue, definition = arn("batch", f"job-queue/{pool.queue}"), arn("batch", f"job-definition/{pool.job_definition}")
    job = arn("batch", "job/any")
    yield from (("batch:SubmitJob", resource) for resource in (queue, definition))
    yield from (("batch:TagResource", resource) for resource in (queue, definition, job))
    yield "batch:TerminateJob", job
    yield "batch:DescribeJobs", "*"
    yield "logs:GetLogEvents", arn("logs", f"log-group:{stack.log_group}:log-stream:any")
    yield "s3:PutObject", f"arn:{partition}:s3:::{stack.bucket}/runs/any/run.json"
    yield "s3:GetObject", f"arn:{partition}:s3:::{stack.bucket}/runs/any/summary.json"
    if own_image:
        yield "batch:RegisterJobDefinition", arn("batch", f"job-definition/{pool.job_definition}-image-any")
        yield from (("iam:PassRole", role) for role in (pool.job_role_arn, pool.execution_role_arn) if role)


def check_bucket(aws: Aws, stack: StackOutputs) -> Finding:
    """Writes one tiny blob. It is named by its hash like any other, so checks do not pile up."""
    s3, key = aws.client("s3"), f"blobs/{hashlib.sha256(_TEST_BLOB).hexdigest()}"
    try:
        s3.put_object(Bucket=stack.bucket, Key=key, Body=_TEST_BLOB)
        s3.get_object(Bucket=stack.bucket, Key=key)["Body"].read()
    except s3.exceptions.NoSuchBucket:
        return Finding(
            "Bucket", "fail", f"s3://{stack.bucket} no longer exists.", "Run `pulumi up --refresh --stack STACK`."
        )
    except ClientError as error:
        if not is_denied(error):
            raise
        remedy = "Ask for the stack's submitterPolicyArn, and check the policies of the bucket and its key."
        return Finding("Bucket", "fail", f"AWS denied {error.operation_name} in s3://{stack.bucket}/blobs/.", remedy)
    return Finding("Bucket", "pass", f"You can write to s3://{stack.bucket}, and read it back.")
