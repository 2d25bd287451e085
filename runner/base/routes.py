"""Whether a subnet gives instances a way to AWS. `pulumi up` and `rankyard check` judge by the same rule."""

ANYWHERE = "0.0.0.0/0"


def needed_endpoints(*, jobs: bool = True, queues: bool = False, shells: bool = False) -> list[str]:
    """With a VPC endpoint for each of these services, a subnet needs no route out."""
    always = ["ecs", "ecs-agent", "ecs-telemetry", "ecr.api", "ecr.dkr", "logs", "s3", "secretsmanager", "ssm"]
    return always + [name for name, is_used in (("batch", jobs), ("sqs", queues), ("ssmmessages", shells)) if is_used]


def route_fault(subnet: str, target: str | None) -> str:
    """`target` is that of the subnet's default route, if it has one."""
    if target is None:
        return f"{subnet} has no route to {ANYWHERE}"
    if target.startswith("igw-"):
        return f"{subnet} is public ({target}), but instances get no public address"
    return ""
