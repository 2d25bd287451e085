"""Access to the user's own data, for pools and the service alike."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from ..settings import ComponentSettings, KmsKeyArn, matching
from .policies import Account, Statement, allow, use_keys

# IAM would read * ? and ${ as patterns, and so grant more than the address says.
S3Prefix = Annotated[
    str,
    matching(
        r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[^*?$]*)?",
        "a grant is a bucket or a prefix, with no wildcard. Write it like s3://my-data/corpus/",
    ),
]
PolicyArn = Annotated[
    str,
    matching(r"arn:[\w-]+:iam::(aws|\d{12}):policy/\S+", "a policy is named by ARN, like arn:aws:iam::ID:policy/NAME"),
]


class AccessSettings(ComponentSettings):
    """Configures which of your own data a pool's jobs, or the service's tasks, may use."""

    read: list[S3Prefix] = Field([], description="s3:// prefixes to list and read. End a folder with a slash.")
    write: list[S3Prefix] = Field([], description="s3:// prefixes to list, read, write and delete in.")
    kms_keys: list[KmsKeyArn] = Field([], description="ARNs of the KMS keys that encrypt that data, or secrets.")
    policies: list[PolicyArn] = Field([], max_length=10, description="ARNs of more IAM policies to attach.")

    @property
    def readable(self) -> list[str]:
        """Every prefix that may be read: those of `read` and of `write`, each once."""
        return list(dict.fromkeys([*self.read, *self.write]))


def access_statements(access: AccessSettings, account: Account) -> list[Statement]:
    """The statements that grant `access`, except for its `policies`, which are attached to the role instead."""
    writing = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:DeleteObject"]
    return [
        *read_statements(access.readable, account),
        *allow(writing, _objects(access.write, account)),
        *use_keys(access.kms_keys),
    ]


def read_statements(addresses: Sequence[str], account: Account) -> list[Statement]:
    prefixes: dict[str, list[str]] = {}
    for bucket, prefix in map(_split, dict.fromkeys(addresses)):
        prefixes.setdefault(bucket, []).append(f"{prefix}*")
    statements = allow(["s3:GetObject"], _objects(addresses, account))
    for bucket, patterns in prefixes.items():
        condition = None if "*" in patterns else {"StringLike": {"s3:prefix": patterns}}
        statements += allow(["s3:ListBucket"], [account.s3_arn(bucket)], condition)
    return statements


def _objects(addresses: Sequence[str], account: Account) -> list[str]:
    return [account.s3_arn(f"{bucket}/{prefix}*") for bucket, prefix in map(_split, addresses)]


def _split(address: str) -> tuple[str, str]:
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    return bucket, prefix
