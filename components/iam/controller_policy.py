"""What the controller may do. Only its daily pass can delete anything but a plan."""

from collections.abc import Sequence

from ...runner.contract.control.notifications import webhook_prefix
from ...runner.contract.control.plan import plans_folder
from ...runner.contract.control.retention import DELETING
from ...runner.contract.control.run_index import INDEX
from ...runner.contract.run.checkpoint_formats import TRAINER_RESULTS, TRAINER_STATE
from ...runner.contract.run.layout import (
    BEST_STEP,
    DELIVERIES,
    HEARTBEATS,
    LEDGER,
    MEMBERSHIP,
    METRICS,
    RECORD_NAME,
    SUMMARY,
    SWEEP,
)
from ...runner.outputs import StackOutputs
from ..operations.retention import RetentionSettings
from .policies import Account, Statement, allow, read_secrets
from .user_policies import job_control_statements, use_keys_through_s3

_CHECKPOINTS = ("*/checkpoints/*", "*/checkpoint-*/*", "*.ckpt")  # Ours, then those of Trainer and Lightning.


def controller_statements(stack: StackOutputs, kms_keys: Sequence[str | None], account: Account) -> list[Statement]:
    bucket = account.s3_arn(stack.bucket)
    plans = f"{bucket}/{plans_folder(stack.project, stack.stack)}/*"
    written = [f"{bucket}/runs/*/{name}" for name in (LEDGER, "attempts/*.json", SWEEP, DELIVERIES)]
    written.append(f"{bucket}/{INDEX}")
    read = (RECORD_NAME, MEMBERSHIP, f"{HEARTBEATS}/*.json", SUMMARY, METRICS, TRAINER_STATE, TRAINER_RESULTS)
    for_secrets = {"StringLike": {"kms:ViaService": ["ssm.*.amazonaws.com", "secretsmanager.*.amazonaws.com"]}}
    for_the_topic = {"StringEquals": {"kms:ViaService": f"sns.{account.region}.amazonaws.com"}}
    return [
        *allow(["batch:DescribeJobs", "batch:ListJobs"], ["*"]),  # IAM cannot limit these to a resource.
        *job_control_statements(stack, account),
        *allow(["s3:GetObject"], [plans, f"{bucket}/blobs/stops/*", *written, *(f"{bucket}/runs/*/{n}" for n in read)]),
        *allow(["s3:PutObject"], written),
        *allow(["s3:DeleteObject"], [plans]),
        *allow(["sns:Publish"], [stack.alerts_topic_arn] if stack.alerts_topic_arn else []),
        # The user's own topic may have a key, which only SNS can name.
        *allow(["kms:Decrypt", "kms:GenerateDataKey"], ["*"] if stack.alerts_topic_arn else [], for_the_topic),
        *(read_secrets(webhook_prefix(stack.secrets_prefix), account) if stack.secrets_prefix else []),
        *allow(["kms:Decrypt"], [key for key in kms_keys if key], for_secrets),
        *_of_any_function(stack, kms_keys, account),
    ]


def retention_statements(
    stack: StackOutputs, kms_keys: Sequence[str | None], account: Account, ages: RetentionSettings
) -> list[Statement]:
    """It may delete only the kinds that have an age. It opens blobs, as they list other blobs and prepared data."""
    read = ["stack/*/outputs.json", INDEX, *(f"runs/*/{name}" for name in (RECORD_NAME, SWEEP))]
    deleted = [DELETING]
    if ages.checkpoints:  # It reads what tells which of them hold a run's last weights.
        facts = (LEDGER, MEMBERSHIP, "checkpoints/*rankyard-manifest*", f"checkpoints/*/{BEST_STEP}", TRAINER_STATE)
        read += [f"runs/*/{name}" for name in facts]
        deleted += [f"runs/{pattern}" for pattern in _CHECKPOINTS]
    if ages.runs:
        deleted += ["runs/*", "blobs/keys/*", "blobs/stops/*"]
    if ages.blobs or ages.prepared:
        read.append("blobs/*")
    deleted += [f"{folder}/*" for folder in ("blobs", "prepared", "results") if getattr(ages, folder)]

    def objects(patterns: list[str]) -> list[str]:
        return [account.s3_arn(f"{stack.bucket}/{pattern}") for pattern in patterns]

    return [
        *allow(["s3:GetObject"], objects(read)),
        *allow(["s3:PutObject"], objects([INDEX, DELETING])),
        *allow(["s3:DeleteObject"], objects(deleted)),
        *_of_any_function(stack, kms_keys, account),
    ]


def _of_any_function(stack: StackOutputs, kms_keys: Sequence[str | None], account: Account) -> list[Statement]:
    return [
        # Without this, S3 would not say that a file is missing.
        *allow(["s3:ListBucket"], [account.s3_arn(stack.bucket)]),
        *use_keys_through_s3(kms_keys),
        *allow(["logs:CreateLogStream", "logs:PutLogEvents"], [account.arn("logs", f"log-group:{stack.log_group}:*")]),
    ]
