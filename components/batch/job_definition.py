"""The container in a pool's job definition, as a pure function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...runner.contract.job import spot_host
from ...runner.outputs import NodeShape

SCRATCH_IN_CONTAINER = "/scratch"
SHARED_IN_CONTAINER = "/shared"
# Submitters replace the command with the bootstrap of their own release.
_NO_COMMAND = ["python3", "-c", "raise SystemExit('Submit this job with rankyard run, or give it a command.')"]
_LIMITS = {"memlock": -1, "nofile": 1024000, "stack": 67108864}
_EFA_VARIABLES = {"FI_PROVIDER": "efa", "FI_EFA_FORK_SAFE": "1"}  # Data loaders fork.


@dataclass(frozen=True)
class NodeContainer:
    """What the container on each node is made from, once Pulumi has resolved it."""

    node: NodeShape
    image: str
    job_role_arn: str
    execution_role_arn: str
    region: str
    log_group: str
    log_prefix: str
    environment: Mapping[str, str]
    host_scratch: str | None = None
    file_system_id: str | None = None
    is_spot: bool = False
    allows_shell: bool = False


def node_properties(container: NodeContainer) -> dict[str, Any]:
    """The definition's `nodeProperties`. Its one range has no end, so a submitter may ask for any number of nodes."""
    return {
        "mainNode": 0,
        "numNodes": 1,
        "nodeRangeProperties": [{"targetNodes": "0:", "container": container_properties(container)}],
    }


def container_properties(container: NodeContainer) -> dict[str, Any]:
    node = container.node
    amounts = {"VCPU": node.vcpus, "MEMORY": node.memory_mib, "GPU": node.gpus}
    logging = {
        "awslogs-group": container.log_group,
        "awslogs-region": container.region,
        "awslogs-stream-prefix": container.log_prefix,
        "mode": "blocking",  # The default drops lines when a job is talkative.
    }
    properties = {
        "image": container.image,
        "command": _NO_COMMAND,
        "instanceType": None if container.is_spot else node.instance_type,  # Only a multi-node job can name one.
        "jobRoleArn": container.job_role_arn,
        "executionRoleArn": container.execution_role_arn,
        "resourceRequirements": [{"type": kind, "value": str(amount)} for kind, amount in amounts.items() if amount],
        "environment": _environment(container),
        "linuxParameters": _linux_parameters(node),
        "ulimits": [{"name": name, "softLimit": limit, "hardLimit": limit} for name, limit in _LIMITS.items()],
        "logConfiguration": {"logDriver": "awslogs", "options": logging},
        "privileged": node.gaudis > 0,  # Gaudi's device files differ between drivers, so they cannot be listed.
        "enableExecuteCommand": container.allows_shell,
        **_volumes(container),
    }
    return {key: value for key, value in properties.items() if value}


def _environment(container: NodeContainer) -> list[dict[str, str]]:
    variables = {}
    if container.node.efa_interfaces:
        variables.update(_EFA_VARIABLES)
    if container.node.gaudis:
        variables["HABANA_VISIBLE_DEVICES"] = "all"
    if container.host_scratch:
        variables["RANKYARD_SCRATCH"] = SCRATCH_IN_CONTAINER
    if container.file_system_id:
        variables["RANKYARD_SHARED_DIR"] = SHARED_IN_CONTAINER
    if container.is_spot:
        variables[spot_host.VARIABLE] = spot_host.IN_CONTAINER
    variables.update(container.environment)
    # Batch drops an empty variable, so sending one would show as a change in every preview.
    return [{"name": name, "value": str(value)} for name, value in sorted(variables.items()) if value]


def _linux_parameters(node: NodeShape) -> dict[str, Any]:
    paths = [f"/dev/infiniband/uverbs{index}" for index in range(node.efa_interfaces)]
    devices = [{"hostPath": path, "containerPath": path, "permissions": ["READ", "WRITE", "MKNOD"]} for path in paths]
    parameters: dict[str, Any] = {"initProcessEnabled": True, "sharedMemorySize": node.shared_memory_mib}
    if devices:
        parameters["devices"] = devices
    return parameters


def _volumes(container: NodeContainer) -> dict[str, Any]:
    volumes: dict[str, dict[str, Any]] = {}
    if container.host_scratch:
        volumes[SCRATCH_IN_CONTAINER] = {"name": "scratch", "host": {"sourcePath": container.host_scratch}}
    if container.file_system_id:
        efs = {
            "fileSystemId": container.file_system_id,
            "transitEncryption": "ENABLED",
            "authorizationConfig": {"iam": "ENABLED"},
        }
        volumes[SHARED_IN_CONTAINER] = {"name": "shared", "efsVolumeConfiguration": efs}
    mounts = [{"sourceVolume": volume["name"], "containerPath": path} for path, volume in volumes.items()]
    if container.is_spot:
        volumes[spot_host.IN_CONTAINER] = {"name": "host", "host": {"sourcePath": spot_host.ON_HOST}}
        mounts.append({"sourceVolume": "host", "containerPath": spot_host.IN_CONTAINER, "readOnly": True})
    return {"volumes": list(volumes.values()), "mountPoints": mounts}
