"""What `protect` and `hardened` ask of the other components, and the key and the log bucket that `hardened` needs."""

from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags
from ..config.deployed import record_data
from ..iam.policies import Account, Statement, deny_everyone, document
from ..storage.private_bucket import private_bucket

_LOG_DAYS = 365


class Hardening(Component):
    """A KMS key, unless you name your own, and a bucket that keeps flow logs and access logs for a year.

    Args:
        name: The prefix of the resources' names.
        kms_key: The ARN of your own key. Its policy must let CloudWatch Logs use it. Default: a new key.
        protect: Whether to guard the key and the bucket against deletion.
        delete_data: Whether a destroy deletes them. By default they are kept.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        kms_key: The key's ARN.
        log_bucket: The bucket's name.
    """

    def __init__(
        self,
        name: str,
        *,
        kms_key: pulumi.Input[str] | None = None,
        protect: bool = False,
        delete_data: bool = False,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Hardening", name, tags, opts, kms_key=kms_key, protect=protect, delete_data=delete_data)
        account, options = Account.look_up(self.lookup()), self.child(retain_on_delete=not delete_data, protect=protect)
        if kms_key is None:
            policy = document(_key_statements(account, protect))
            kms_key = aws.kms.Key(
                name, description=f"The data of {name}", enable_key_rotation=True, policy=policy, opts=options
            ).arn
            record_data(name, "key", kms_key, self.child())
        self.kms_key = pulumi.Output.from_input(kms_key)
        expiry: aws.s3.BucketLifecycleConfigurationRuleArgsDict
        expiry = {"id": "expire", "status": "Enabled", "filter": {"prefix": ""}, "expiration": {"days": _LOG_DAYS}}
        # With S3's own keys, as the logs of a load balancer and of a bucket cannot be delivered under another.
        _, self.log_bucket = private_bucket(
            f"{name}-logs", rules=[expiry], statements=lambda arn: _deliveries(arn, account), opts=options
        )
        self.register_outputs({"kmsKey": self.kms_key, "logBucket": self.log_bucket})


@dataclass(frozen=True)
class Safeguards:
    """What a stack's `protect` and `hardened` ask of a component.

    Attributes:
        protect: Guard what holds data, and the load balancer, against deletion by Pulumi or in the console.
        hardening: Encrypt with its key, deliver flow logs and access logs to its bucket, and make tags immutable.
    """

    protect: bool = False
    hardening: Hardening | None = None

    @property
    def kms_key(self) -> pulumi.Output[str] | None:
        """The ARN of the key to encrypt with, or None for the service's own."""
        return self.hardening.kms_key if self.hardening else None


def _for_service(service: str, actions: list[str], resource: str, **more: Any) -> Statement:
    principal = {"Service": f"{service}.amazonaws.com"}
    return {"Effect": "Allow", "Principal": principal, "Action": actions, "Resource": resource, **more}


def _key_statements(account: Account, protect: bool) -> list[Statement]:
    """IAM decides for the account's own roles. CloudWatch Logs acts as itself."""
    root = {"AWS": f"arn:{account.partition}:iam::{account.id}:root"}
    uses = ["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*"]
    our_groups = {"ArnLike": {"kms:EncryptionContext:aws:logs:arn": account.arn("logs", "log-group:*")}}
    return [
        {"Effect": "Allow", "Principal": root, "Action": "kms:*", "Resource": "*"},
        _for_service(f"logs.{account.region}", uses, "*", Condition=our_groups),
        *([deny_everyone(["kms:ScheduleKeyDeletion", "kms:DisableKey"], ["*"])] if protect else []),
    ]


def _deliveries(arn: str, account: Account) -> list[Statement]:
    ours, logs = {"StringEquals": {"aws:SourceAccount": account.id}}, f"{arn}/AWSLogs/{account.id}/*"
    return [
        # Flow logs would add these two by these names, which would then show as drift.
        _for_service("delivery.logs", ["s3:PutObject"], logs, Condition=ours, Sid="AWSLogDeliveryWrite"),
        _for_service("delivery.logs", ["s3:GetBucketAcl"], arn, Condition=ours, Sid="AWSLogDeliveryAclCheck"),
        _for_service("logdelivery.elasticloadbalancing", ["s3:PutObject"], logs),
        _for_service("logging.s3", ["s3:PutObject"], f"{arn}/s3/*", Condition=ours),
    ]
