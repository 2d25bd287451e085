"""Whether the nodes' security groups let them talk to each other, and to AWS."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from ..backends.batch.watching.health import describe_environment
from ..base.aws import Aws
from ..outputs import PoolOutputs
from .findings import Finding
from .routes import Record, describe

_NAME = "Node to node"
_DIRECTIONS = {"IpPermissions": "inbound", "IpPermissionsEgress": "outbound"}
_RESTORE = "For the stack's own group, `pulumi up --refresh --stack STACK` restores it."


def check_security_groups(aws: Aws, pool: PoolOutputs) -> Iterator[Finding]:
    ids = pool.security_group_ids
    if not ids:
        yield Finding(
            _NAME,
            "unknown",
            "The stack's outputs name no security group.",
            "Run `pulumi up --stack STACK` to renew them.",
        )
        return
    groups = describe(aws, "describe_security_groups", "SecurityGroups", "group-id", ids)
    if gone := sorted(set(ids) - {group["GroupId"] for group in groups}):
        yield Finding(_NAME, "fail", f"The security group {gone[0]} no longer exists.", _RESTORE)
        return
    subnets = describe(aws, "describe_subnets", "Subnets", "subnet-id", pool.subnet_ids) if pool.subnet_ids else []
    networks = [IPv4Network(subnet["CidrBlock"]) for subnet in subnets]
    rules = {
        direction: [rule for group in groups for rule in group.get(key, [])] for key, direction in _DIRECTIONS.items()
    }
    named = ", ".join(ids)

    between_nodes = {
        direction: [rule for rule in found if _names_one_of(rule, ids) or _spans(rule, networks)]
        for direction, found in rules.items()
    }
    # MPI, NCCL and Gloo listen on whichever ports are free.
    if closed := [direction for direction, found in between_nodes.items() if not _opens(found, 1024, 65535)]:
        detail = (
            f"{named} has no {' or '.join(closed)} rule for its own members on TCP 1024-65535, so nodes cannot join."
        )
        yield Finding(_NAME, "fail", detail, f"Allow all traffic from and to {ids[0]} itself. {_RESTORE}")
    else:
        yield Finding(_NAME, "pass", f"{named} lets its members reach each other.")

    if not _opens([rule for rule in rules["outbound"] if _leads_beyond(rule, ids)], 443, 443):
        detail = f"{named} lets no HTTPS out, so nodes cannot reach S3."
        yield Finding("Node to AWS", "fail", detail, f"Allow outbound TCP 443 to 0.0.0.0/0. {_RESTORE}")
    if pool.node.efa_interfaces:
        yield _check_efa(aws, pool)


def _check_efa(aws: Aws, pool: PoolOutputs) -> Finding:
    """EFA's interfaces have the launch template's groups. Its traffic is not IP, so no address range admits it."""
    environments = describe_environment(aws, pool)
    template = environments[0]["computeResources"].get("launchTemplate", {}) if environments else {}
    interfaces = [face for face in _interfaces(aws, template) if face.get("InterfaceType", "").startswith("efa")]
    if not interfaces:
        return Finding(
            "EFA",
            "fail",
            "The pool's launch template has no EFA interface.",
            "Run `pulumi up --refresh --stack STACK`.",
        )
    for ids in {tuple(interface.get("Groups", [])) for interface in interfaces}:
        groups = describe(aws, "describe_security_groups", "SecurityGroups", "group-id", list(ids)) if ids else []
        for key, direction in _DIRECTIONS.items():
            rules = [rule for group in groups for rule in group.get(key, [])]
            if not any(rule["IpProtocol"] == "-1" and _names_one_of(rule, list(ids)) for rule in rules):
                detail = f"{', '.join(ids)} has no {direction} rule for all protocols that names the group itself."
                return Finding("EFA", "fail", detail, f"Add that rule: 0.0.0.0/0 does not cover EFA. {_RESTORE}")
    return Finding("EFA", "pass", f"The rules of its {len(interfaces)} interfaces allow all traffic both ways.")


def _interfaces(aws: Aws, template: Record) -> list[Record]:
    names = {key[0].upper() + key[1:]: template.get(key) for key in ("launchTemplateId", "launchTemplateName")}
    which = next(({key: name} for key, name in names.items() if name), None)
    if which is None:
        return []
    reply = aws.client("ec2").describe_launch_template_versions(**which, Versions=[template.get("version", "$Default")])
    return list(reply["LaunchTemplateVersions"][0]["LaunchTemplateData"].get("NetworkInterfaces", []))


def _names_one_of(rule: Record, ids: list[str]) -> bool:
    return any(pair.get("GroupId") in ids for pair in rule.get("UserIdGroupPairs", []))


def _spans(rule: Record, networks: list[IPv4Network]) -> bool:
    allowed = [IPv4Network(each["CidrIp"], strict=False) for each in rule.get("IpRanges", [])]
    return bool(networks) and all(any(network.subnet_of(wider) for wider in allowed) for network in networks)


def _leads_beyond(rule: Record, ids: list[str]) -> bool:
    others = [pair for pair in rule.get("UserIdGroupPairs", []) if pair.get("GroupId") not in ids]
    return bool(rule.get("IpRanges") or rule.get("PrefixListIds") or others)


def _opens(rules: list[Record], first: int, last: int) -> bool:
    """Whether the rules together open all of these TCP ports."""
    if any(rule["IpProtocol"] == "-1" for rule in rules):
        return True
    for low, high in sorted((rule["FromPort"], rule["ToPort"]) for rule in rules if rule["IpProtocol"] in ("tcp", "6")):
        if low <= first <= high:
            first = high + 1
    return first > last
