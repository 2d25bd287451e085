"""Access to the user's own data, for pools and the service alike."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from ...runner.outputs import granted_prefix
from ..config.inputs import OrOutput, is_known
from ..config.settings import ComponentSettings, KmsKeyArn, PolicyArn, matching
from .policies import MOST_IN_ROLE, Account, Statement, allow, document, use_keys

# IAM would read any other * or a ? or ${ as a pattern, and so grant more than the address says.
S3Grant = Annotated[
    str,
    matching(
        r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[^*?$]*\*?)?",
        "a grant is a bucket, a folder or a file, with no wildcard but a last *. Write it like s3://my-data/corpus/",
    ),
]
_OWN_GRANTS = 2000  # Characters that the role needs for the stack itself.


class AccessSettings(ComponentSettings):
    """Configures which of your own data a pool's jobs, or the service's tasks, may use."""

    read: list[OrOutput[S3Grant]] = Field(
        [], description="s3:// buckets, folders or files to list and read. A last `*` grants all that starts so."
    )
    write: list[OrOutput[S3Grant]] = Field([], description="The same, to also write and delete.")
    kms_keys: list[OrOutput[KmsKeyArn]] = Field(
        [], description="ARNs of the KMS keys that encrypt that data, or secrets."
    )
    policies: list[OrOutput[PolicyArn]] = Field([], max_length=10, description="ARNs of more IAM policies to attach.")

    @property
    def readable(self) -> list[str]:
        """Every address that may be read: those of `read` and of `write`, each once."""
        return list(dict.fromkeys([*self.read, *self.write]))


def access_statements(access: AccessSettings, account: Account) -> list[Statement]:
    """The statements that grant `access`, except for its `policies`, which are attached to the role instead."""
    writing = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:DeleteObject"]
    return [
        *read_statements(access.readable, account),
        *allow(writing, _objects(access.write, account)),
        *use_keys(access.kms_keys),
    ]


def access_problems(access: AccessSettings, key: str) -> list[str]:
    size = len(document(access_statements(access, Account("", "")))) if is_known(access) else 0
    if size <= MOST_IN_ROLE - _OWN_GRANTS:
        return []
    return [
        f"{key} makes a policy of {size:,} characters, but IAM leaves room for {MOST_IN_ROLE - _OWN_GRANTS:,}. "
        f"Grant fewer and shorter addresses, or move some to a policy of your own under {key}.policies."
    ]


def read_statements(addresses: Sequence[str], account: Account) -> list[Statement]:
    prefixes: dict[str, list[str]] = {}
    for bucket, prefix in map(_split, dict.fromkeys(map(granted_prefix, addresses))):
        prefixes.setdefault(bucket, []).append(f"{prefix}*")
    statements = allow(["s3:GetObject"], _objects(addresses, account))
    alike: dict[tuple[str, ...], list[str]] = {}  # One statement serves these buckets, as a policy's size is limited.
    for bucket, patterns in prefixes.items():
        alike.setdefault(() if "*" in patterns else tuple(patterns), []).append(account.s3_arn(bucket))
    for shared, buckets in alike.items():
        statements += allow(["s3:ListBucket"], buckets, {"StringLike": {"s3:prefix": list(shared)}} if shared else None)
    return statements


def _objects(addresses: Sequence[str], account: Account) -> list[str]:
    patterns = [f"{granted_prefix(address)}*" for address in addresses]
    # An address that does not say that it is a folder may be a file.
    patterns += [address for address in addresses if _split(address)[1] and not address.endswith(("/", "*"))]
    return [account.s3_arn(pattern.removeprefix("s3://")) for pattern in patterns]


def _split(address: str) -> tuple[str, str]:
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    return bucket, prefix
