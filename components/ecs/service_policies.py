"""What the service's two roles may do, as pure functions of names."""

from collections.abc import Iterable

from ..iam.access import access_statements, read_statements
from ..iam.policies import Account, Statement, allow, use_keys
from ..iam.shell_policy import accept_shells
from .served_model import model_address
from .service_settings import ServiceSettings

_WORKER = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"]


def bundle_prefix(name: str) -> str:
    return f"stack/{name}/"


def results_prefix(name: str) -> str:
    return f"results/{name}/"


def task_statements(
    name: str,
    account: Account,
    *,
    settings: ServiceSettings,
    bucket: str,
    kms_key: str | None,
    queue_arn: str | None,
    earlier_models: Iterable[str],
) -> list[Statement]:
    """What the task role may do. In the stack's bucket it writes only results."""
    readable = []  # The model before this one too, so that old tasks and a rollback find theirs.
    for model in filter(None, (settings.served_model, *earlier_models)):
        readable.append(f"s3://{bucket}/{bundle_prefix(name)}")
        address = model_address(model, bucket)
        if address.startswith("s3://"):
            readable.append(address.rstrip("/") + "/")
    statements = [
        *(accept_shells() if settings.shell else []),
        *read_statements(readable, account),
        *use_keys([kms_key]),
        *access_statements(settings.access, account),
    ]
    if queue_arn:
        statements += allow(_WORKER, [queue_arn])
        statements += allow(["s3:PutObject"], [account.s3_arn(f"{bucket}/{results_prefix(name)}*")])
    for volume in settings.volumes:
        if volume.file_system_id:
            rights = ["Mount"] if volume.read_only else ["Mount", "Write", "RootAccess"]
            file_system = account.arn("elasticfilesystem", f"file-system/{volume.file_system_id}")
            statements += allow([f"elasticfilesystem:Client{right}" for right in rights], [file_system])
    return statements


def secret_statements(arns: Iterable[str], kms_keys: list[str]) -> list[Statement]:
    """For the execution role, with which ECS fetches secrets before a task starts."""
    split_arns = [arn.split(":") for arn in arns]
    # What follows a secret's seventh part picks a JSON key or a version, and is not in the secret's own ARN.
    secrets = [":".join(parts[:7]) for parts in split_arns if parts[2] == "secretsmanager"]
    parameters = [":".join(parts[:6]) for parts in split_arns if parts[2] == "ssm"]
    return [
        *allow(["secretsmanager:GetSecretValue"], secrets),
        *allow(["ssm:GetParameters"], parameters),
        *allow(["kms:Decrypt"], kms_keys),
    ]
