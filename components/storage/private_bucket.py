"""A bucket that is private, encrypted and TLS-only."""

from collections.abc import Callable, Sequence

import pulumi
import pulumi_aws as aws

from ..component import depending_on
from ..iam.policies import Statement, deny_everyone, document, tls_only


def private_bucket(
    name: str,
    *,
    bucket_name: pulumi.Input[str] | None = None,
    kms_key: pulumi.Input[str] | None = None,
    rules: Sequence[aws.s3.BucketLifecycleConfigurationRuleArgsDict],
    statements: Callable[[str], list[Statement]] = lambda _: [],
    opts: pulumi.ResourceOptions,
) -> tuple[aws.s3.Bucket, pulumi.Output[str]]:
    """The bucket, and its name for whatever should wait until it is safe. `statements` are given its ARN.

    `opts` decide its fate: unless it is retained it is deleted with its files, and if protected by nobody.
    """
    bucket = aws.s3.Bucket(name, bucket=bucket_name, force_destroy=not opts.retain_on_delete, opts=opts)
    private = aws.s3.BucketPublicAccessBlock(
        name,
        bucket=bucket.bucket,
        block_public_acls=True,
        block_public_policy=True,
        ignore_public_acls=True,
        restrict_public_buckets=True,
        opts=opts,
    )
    encrypted = aws.s3.BucketServerSideEncryptionConfiguration(
        name,
        bucket=bucket.bucket,
        rules=[
            {
                "apply_server_side_encryption_by_default": {
                    "sse_algorithm": "aws:kms" if kms_key else "AES256",
                    "kms_master_key_id": kms_key,
                },
                "bucket_key_enabled": bool(kms_key),
            }
        ],
        opts=opts,
    )

    def text(arn: str) -> str:
        return document([tls_only("s3", [arn, f"{arn}/*"]), *statements(arn), *(_guards(arn) if opts.protect else [])])

    # S3 refuses to set the policy while it is setting the block.
    policy = aws.s3.BucketPolicy(
        name, bucket=depending_on(bucket.bucket, private), policy=bucket.arn.apply(text), opts=opts
    )
    aws.s3.BucketLifecycleConfiguration(name, bucket=bucket.bucket, rules=rules, opts=opts)
    return bucket, depending_on(bucket.bucket, private, encrypted, policy)


def _guards(arn: str) -> list[Statement]:
    """The console empties a bucket by deleting versions. Pulumi does so too, to replace its own files."""
    return [
        deny_everyone(["s3:DeleteBucket"], [arn]),
        deny_everyone(["s3:DeleteObjectVersion"], None, NotResource=[f"{arn}/stack/*"]),
    ]
