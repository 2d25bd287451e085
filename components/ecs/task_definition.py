"""The service's container and volumes, as ECS wants them written."""

from collections.abc import Mapping
from typing import Any

import pulumi_aws as aws

from .service_settings import ServiceSettings, TaskSize

CONTAINER_NAME = "main"


def container_definition(
    settings: ServiceSettings,
    size: TaskSize,
    *,
    image: str,
    command: list[str] | None,
    environment: Mapping[str, str | None],
    secrets: Mapping[str, str],
    region: str,
    log_group: str,
    log_prefix: str,
) -> dict[str, Any]:
    """`environment` holds defaults that the user's own override, and `secrets` maps variables to ARNs."""
    defaults = {key: value for key, value in environment.items() if value and key not in secrets}
    variables = defaults | settings.environment
    logging = {"awslogs-group": log_group, "awslogs-region": region, "awslogs-stream-prefix": log_prefix}
    container = {
        "name": CONTAINER_NAME,
        "image": image,
        "command": command,
        "essential": True,
        "cpu": size.cpu_units,
        "memory": size.memory_mib,
        "resourceRequirements": [{"type": "GPU", "value": str(size.gpus)}] if size.gpus else None,
        "portMappings": [{"containerPort": settings.port, "hostPort": settings.port, "protocol": "tcp"}],
        # Sorted, as ECS returns them in any order and the provider sorts what it reads.
        "environment": [{"name": key, "value": value} for key, value in sorted(variables.items())],
        "secrets": [{"name": key, "valueFrom": arn} for key, arn in sorted(secrets.items())],
        "mountPoints": [
            {"sourceVolume": f"volume-{index}", "containerPath": volume.path, "readOnly": volume.read_only}
            for index, volume in enumerate(settings.volumes)
        ],
        # An init process hands SIGTERM on to a program that has no handler yet, and reaps ECS Exec's sessions.
        "linuxParameters": {"initProcessEnabled": True, "sharedMemorySize": size.shared_memory_mib},
        "stopTimeout": 120,
        "healthCheck": _health_check(settings.port) if settings.served_model else None,
        "logConfiguration": {"logDriver": "awslogs", "options": logging | {"mode": "non-blocking"}},
    }
    return {key: value for key, value in container.items() if value}


def _health_check(port: int) -> dict[str, Any]:
    """The server's health check. With no check and no load balancer, ECS would stop the old task as the new loads."""
    # http.client, as urllib would send the check to the user's HTTP proxy.
    ask = f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/')"
    command = ["CMD", "python3", "-c", f"{ask}; exit(c.getresponse().status != 200)"]
    # ECS's longest start period and most retries: together, ten minutes to load.
    return {"command": command, "startPeriod": 300, "interval": 30, "retries": 10, "timeout": 10}


def volumes(settings: ServiceSettings) -> list[aws.ecs.TaskDefinitionVolumeArgsDict]:
    found: list[aws.ecs.TaskDefinitionVolumeArgsDict] = []
    for index, volume in enumerate(settings.volumes):
        entry: aws.ecs.TaskDefinitionVolumeArgsDict = {"name": f"volume-{index}"}
        if volume.file_system_id:
            entry["efs_volume_configuration"] = {
                "file_system_id": volume.file_system_id,
                "transit_encryption": "ENABLED",
                "authorization_config": {"iam": "ENABLED"},
            }
        else:
            entry["host_path"] = volume.host_path
        found.append(entry)
    return found
