"""The bucket that holds runs, and the log group."""

from typing import Annotated, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, field_validator, model_validator

from ..component import Component, Tags, depending_on
from ..config.deployed import fate_of, record_data, would_be_deleted
from ..config.inputs import OrOutput, is_known
from ..config.settings import ComponentSettings, KmsKeyArn, matching
from ..iam.policies import document

BucketName = Annotated[
    str,
    matching(
        r"(?!.*\.\.)[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
        "a bucket's name is 3 to 63 lower-case letters, digits, dots and hyphens. Write it like my-runs, with no s3://",
    ),
]
# A file that is replaced or deleted is billed until its old version expires.
_VERSION_DAYS = 3
_LIFECYCLE: list[aws.s3.BucketLifecycleConfigurationRuleArgsDict] = [
    {  # A node that is lost during an upload leaves parts, which are billed and which no listing shows.
        "id": "abort-unfinished-uploads",
        "status": "Enabled",
        "filter": {"prefix": ""},
        "abort_incomplete_multipart_upload": {"days_after_initiation": 7},
    },
    {
        "id": "expire-old-versions",
        "status": "Enabled",
        "filter": {"prefix": ""},
        "noncurrent_version_expiration": {"noncurrent_days": _VERSION_DAYS},
        "expiration": {"expired_object_delete_marker": True},
    },
]
_RETENTIONS = (1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653)


class StorageSettings(ComponentSettings):
    """Configures the bucket that holds runs, and how long logs are kept."""

    name: OrOutput[BucketName] | None = Field(None, description="The bucket's name. Default: a unique one.")
    existing: bool = Field(False, description="Use the bucket of that name as it is, and never delete it.")
    kms_key: OrOutput[KmsKeyArn] | None = Field(
        None, description="The ARN of the KMS key that encrypts the bucket. Default: keys that S3 manages."
    )
    log_retention_days: int = Field(30, description="How long CloudWatch keeps the logs of jobs and the service.")

    @field_validator("log_retention_days")
    @classmethod
    def _is_offered(cls, days: int) -> int:
        if days not in _RETENTIONS:
            nearest = min(_RETENTIONS, key=lambda offered: abs(offered - days))
            raise ValueError(f"only certain periods are offered. The nearest is {nearest}")
        return days

    @model_validator(mode="after")
    def _existing_has_a_name(self) -> Self:
        if self.existing and not self.name:
            raise ValueError("existing is true, but there is no name. Add the bucket's name")
        return self


class Storage(Component):
    """A private, encrypted bucket for runs, or your own, together with a CloudWatch log group.

    A bucket that it creates keeps what is overwritten or deleted for three days.

    Args:
        name: The prefix of the resources' names.
        settings: Which bucket to use, its key, and how long logs are kept. Default: a new bucket.
        delete_data: Whether a destroy deletes a bucket that this component created, with all that it holds. By
            default the bucket is kept, and stays private and encrypted.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        bucket_name: The bucket's name.
        delete_data: As given. `build_ecs` goes by it for the service's queue.
        kms_key: The ARN of the bucket's KMS key, or None if S3 manages the keys.
        log_group_name: The log group's name.
    """

    bucket_name: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: StorageSettings | None = None,
        *,
        delete_data: bool = False,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Storage", name, tags, opts)
        settings = settings or StorageSettings()
        self.kms_key, self.delete_data = settings.kms_key, delete_data
        if not settings.existing:
            created = self._create_bucket(f"{name}-runs", settings, self.child(retain_on_delete=not delete_data))
            versioning = aws.s3.BucketVersioning(
                f"{name}-runs",
                bucket=created,
                versioning_configuration={"status": "Enabled"},
                # Deleting it would only suspend versions, in a bucket that is being either deleted or handed over.
                opts=self.child(retain_on_delete=True),
            )
            self.bucket_name = depending_on(created, versioning)
        elif would_be_deleted("bucket", settings.name, self.lookup()):
            # It is being handed over. It stays in the program for this one update, which marks it to be kept.
            kept = self.child(retain_on_delete=True, ignore_changes=["rules"])
            self.bucket_name = self._create_bucket(f"{name}-runs", settings, kept)
        else:
            self.bucket_name = pulumi.Output.from_input(settings.name or "")
        fate = fate_of(existing=settings.existing, delete_data=delete_data)
        facts = {"given_name": settings.name, "fate": fate, "kms_key": settings.kms_key}
        record_data(name, "bucket", self.bucket_name, self.child(), **facts)
        self.log_group = aws.cloudwatch.LogGroup(name, retention_in_days=settings.log_retention_days, opts=self.child())
        self.log_group_name = self.log_group.name
        self.register_outputs({"bucket": self.bucket_name, "logGroup": self.log_group_name})

    def _create_bucket(
        self, name: str, settings: StorageSettings, data_options: pulumi.ResourceOptions
    ) -> pulumi.Output[str]:
        is_deleted = not data_options.retain_on_delete
        self.bucket = aws.s3.Bucket(name, bucket=settings.name, force_destroy=is_deleted, opts=data_options)
        private = aws.s3.BucketPublicAccessBlock(
            name,
            bucket=self.bucket.bucket,
            block_public_acls=True,
            block_public_policy=True,
            ignore_public_acls=True,
            restrict_public_buckets=True,
            opts=data_options,
        )
        encrypted = aws.s3.BucketServerSideEncryptionConfiguration(
            name,
            bucket=self.bucket.bucket,
            rules=[
                {
                    "apply_server_side_encryption_by_default": {
                        "sse_algorithm": "aws:kms" if settings.kms_key else "AES256",
                        "kms_master_key_id": settings.kms_key,
                    },
                    "bucket_key_enabled": bool(settings.kms_key),
                }
            ],
            opts=data_options,
        )
        # S3 refuses to set the policy while it is setting the block.
        tls_only = self.bucket.arn.apply(_tls_only)
        policy = aws.s3.BucketPolicy(
            name, bucket=depending_on(self.bucket.bucket, private), policy=tls_only, opts=data_options
        )
        self.lifecycle = aws.s3.BucketLifecycleConfiguration(
            name, bucket=self.bucket.bucket, rules=_LIFECYCLE, opts=data_options
        )
        return depending_on(self.bucket.bucket, private, encrypted, policy)


def _tls_only(arn: str) -> str:
    insecure = {"Bool": {"aws:SecureTransport": "false"}}
    deny = {"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": [arn, f"{arn}/*"], "Condition": insecure}
    return document([deny])


def storage_problems(settings: StorageSettings, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if not settings.existing or not is_known(settings.name):
        return []
    try:
        aws.s3.get_bucket(bucket=settings.name, opts=opts)
    except Exception as error:  # A failed look-up has no narrower type.
        reason = " ".join(str(error).rpartition("returned an error: ")[2].split())
        return [f"storage.name is {settings.name}, but that bucket cannot be read. Check the name. ({reason})"]
    return []
