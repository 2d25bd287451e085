"""IAM statements, as pure functions of names."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.contract.control.notifications import webhook_prefix
from ...runner.contract.run.layout import ANY_RECORD, NEVER_WRITTEN_BY_JOBS
from ...runner.contract.serving import MODELS
from ..look_ups import once

Statement = dict[str, Any]
MOST_IN_POLICY, MOST_IN_ROLE = 6144, 10240  # IAM's limits, in characters.


@dataclass(frozen=True)
class Account:
    id: str
    region: str
    partition: str = "aws"

    @classmethod
    def look_up(cls, opts: pulumi.InvokeOptions | None = None) -> "Account":
        caller = once(aws.get_caller_identity)(opts=opts)
        return cls(caller.account_id, once(aws.get_region)(opts=opts).region, caller.arn.split(":")[1])

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.id}:{resource}"

    def s3_arn(self, path: str) -> str:
        return f"arn:{self.partition}:s3:::{path}"

    def managed_policy(self, name: str) -> str:
        return f"arn:{self.partition}:iam::aws:policy/{name}"


def allow(actions: Sequence[str], resources: Sequence[str], condition: Statement | None = None) -> list[Statement]:
    """One statement, or none when there are no resources, as IAM refuses an empty list."""
    if not resources:
        return []
    statement: Statement = {"Effect": "Allow", "Action": list(actions), "Resource": list(dict.fromkeys(resources))}
    if condition:
        statement["Condition"] = condition
    return [statement]


def document(statements: Sequence[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))


def deny_everyone(actions: Sequence[str], resources: Sequence[str] | None, **more: Any) -> Statement:
    """For a resource's own policy. That of a repository names no resources."""
    statement = {"Effect": "Deny", "Principal": "*", "Action": list(actions), **more}
    return statement | {"Resource": list(resources)} if resources else statement


def tls_only(service: str, resources: Sequence[str]) -> Statement:
    return deny_everyone([f"{service}:*"], resources, Condition={"Bool": {"aws:SecureTransport": "false"}})


def use_keys(keys: Sequence[str | None]) -> list[Statement]:
    """Allow reading and writing S3 objects that these KMS keys encrypt. A multipart upload needs both actions."""
    return allow(["kms:Decrypt", "kms:GenerateDataKey"], [key for key in keys if key])


def read_secrets(prefix: str, account: Account) -> list[Statement]:
    """Allow reading the secrets and SSM parameters whose names start with `prefix`."""
    name = prefix.lstrip("/")
    # A secret's name may begin with a slash or not. A parameter's ARN is the same either way.
    secrets = [account.arn("secretsmanager", f"secret:{slash}{name}*") for slash in ("", "/")]
    return [
        *allow(["secretsmanager:GetSecretValue"], secrets),
        *allow(["ssm:GetParameter"], [account.arn("ssm", f"parameter/{name}*")]),
    ]


def job_secret_statements(prefix: str, account: Account) -> list[Statement]:
    """Allow reading the stack's secrets, except for the webhooks' addresses, which are the controller's."""
    webhooks = read_secrets(webhook_prefix(prefix), account)
    return [*read_secrets(prefix, account), *(statement | {"Effect": "Deny"} for statement in webhooks)]


def job_statements(bucket: str, account: Account) -> list[Statement]:
    """What a node does in the stack's bucket. It cannot change source, served models or the controller's files."""
    arn = account.s3_arn(bucket)
    written = [f"{arn}/prepared/*", f"{arn}/runs/*"]
    return [
        *allow(["s3:ListBucket"], [arn]),
        *allow(["s3:GetObject"], [f"{arn}/blobs/*", f"{arn}/{MODELS}/*", *written]),
        *allow(["s3:PutObject", "s3:AbortMultipartUpload"], written),
        *allow(["s3:DeleteObject"], [f"{arn}/runs/*"]),  # It follows the program's own deletions.
        {
            "Effect": "Deny",
            "Action": ["s3:PutObject", "s3:DeleteObject"],
            "Resource": [f"{arn}/runs/{ANY_RECORD}", *(f"{arn}/runs/*/{name}" for name in NEVER_WRITTEN_BY_JOBS)],
        },
    ]


def describe_nodes() -> list[Statement]:
    """For the main node to see that another did not start. IAM cannot limit it to a job, but it takes the job's id."""
    return allow(["batch:DescribeJobs"], ["*"])


def mount_file_system(file_system_id: str, account: Account) -> list[Statement]:
    actions = [f"elasticfilesystem:Client{right}" for right in ("Mount", "Write", "RootAccess")]
    return allow(actions, [account.arn("elasticfilesystem", f"file-system/{file_system_id}")])
