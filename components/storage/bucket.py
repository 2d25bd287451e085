"""The bucket that holds runs, and the log group."""

import re
from typing import Annotated, NamedTuple, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, field_validator, model_validator

from ..component import Component, Tags, depending_on
from ..config.deployed import claim_name, fate_of, record_data, would_be_deleted
from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, KmsKeyArn, matching
from ..iam.policies import Account
from ..look_ups import once, reason_of
from ..operations.safeguards import Safeguards
from .private_bucket import private_bucket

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


class Fault(NamedTuple):
    text: str
    exists: bool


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
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        bucket_name: The bucket's name.
        delete_data: As given. `build_ecs` goes by it for the service's queue.
        safeguards: As given. `build_ecs` goes by these too.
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
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Storage", name, tags, opts, settings=settings, delete_data=delete_data)
        settings, self.safeguards = settings or StorageSettings(), safeguards or Safeguards()
        self.kms_key, self.delete_data = settings.kms_key or self.safeguards.kms_key, delete_data
        if not settings.existing:
            claim = claim_name(name, "bucket", settings.name, self.child())
            options = self.child(retain_on_delete=not delete_data, protect=self.safeguards.protect, depends_on=claim)
            created = self._create_bucket(f"{name}-runs", settings, options)
            if hardening := self.safeguards.hardening:
                aws.s3.BucketLogging(
                    f"{name}-runs",
                    bucket=created,
                    target_bucket=hardening.log_bucket,
                    target_prefix="s3/",
                    opts=self.child(),
                )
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
        facts = {"given_name": settings.name, "fate": fate, "kms_key": self.kms_key}
        record_data(name, "bucket", self.bucket_name, self.child(), **facts)
        self.log_group = aws.cloudwatch.LogGroup(
            name, retention_in_days=settings.log_retention_days, kms_key_id=self.safeguards.kms_key, opts=self.child()
        )
        self.log_group_name = self.log_group.name
        self.register_outputs({"bucket": self.bucket_name, "logGroup": self.log_group_name})

    def _create_bucket(
        self, name: str, settings: StorageSettings, data_options: pulumi.ResourceOptions
    ) -> pulumi.Output[str]:
        self.bucket, ready = private_bucket(
            name, bucket_name=settings.name, kms_key=self.kms_key, rules=_LIFECYCLE, opts=data_options
        )
        return ready


def bucket_fault(name: str, opts: pulumi.InvokeOptions | None = None) -> Fault | None:
    """Why a stack in this region cannot use the bucket of this name. None if it can."""
    try:
        region = once(aws.s3.get_bucket)(bucket=name, opts=opts).bucket_region
    except Exception as error:  # A failed look-up has no narrower type.
        reason = reason_of(error)
        if re.search(r"StatusCode: 301|PermanentRedirect|MovedPermanently", reason):
            return Fault("is in another region", exists=True)
        if re.search(r"couldn't find resource|empty result|NoSuchBucket|StatusCode: 404", reason):
            return Fault("does not exist", exists=False)
        return Fault(f"cannot be read ({reason})", exists=True)
    is_here = region in (None, "", Account.look_up(opts).region)
    return None if is_here else Fault(f"is in another region, {region}", exists=True)


def storage_problems(settings: StorageSettings, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if settings.existing and isinstance(settings.name, str) and (fault := bucket_fault(settings.name, opts)):
        return [f"storage.name is {settings.name}, but that bucket {fault.text}. Name one in the stack's region."]
    return []
