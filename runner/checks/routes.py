"""Whether a pool's nodes have a way out of their subnet, to the services that the stack uses."""

from collections.abc import Iterator
from typing import Any

from ..base.aws import Aws
from ..base.routes import ANYWHERE, needed_endpoints, route_fault
from ..outputs import PoolOutputs, StackOutputs
from .findings import Finding

_NAME = "Route out"
_RESTORE = "In the stack's own VPC, `pulumi up --refresh --stack STACK` restores it."
Record = dict[str, Any]


def describe(aws: Aws, operation: str, key: str, where: str, values: list[str]) -> list[Record]:
    """EC2's records that match one filter. Asking by id would be an error once the thing is gone."""
    argument = "Filter" if operation == "describe_nat_gateways" else "Filters"
    return aws.pages("ec2", operation, key, **{argument: [{"Name": where, "Values": values}]})


def check_routes(aws: Aws, stack: StackOutputs, pool: PoolOutputs) -> Iterator[Finding]:
    queues = any(service.queue_url for service in stack.all_services.values())
    needed = needed_endpoints(queues=queues, shells=bool(pool.shell_policy_arn))
    if not pool.subnet_ids:
        yield Finding(
            _NAME, "unknown", "The stack's outputs name no subnet.", "Run `pulumi up --stack STACK` to renew them."
        )
    for subnet_id in pool.subnet_ids:
        if not (subnets := describe(aws, "describe_subnets", "Subnets", "subnet-id", [subnet_id])):
            yield Finding(_NAME, "fail", f"The subnet {subnet_id} no longer exists.", _RESTORE)
            continue
        tables = describe(aws, "describe_route_tables", "RouteTables", "vpc-id", [subnets[0]["VpcId"]])
        yield from _check_subnet(aws, subnets[0], tables, needed)
        yield from _check_acl(aws, subnet_id)


def _check_subnet(aws: Aws, subnet: Record, tables: list[Record], needed: list[str]) -> Iterator[Finding]:
    subnet_id = subnet["SubnetId"]
    table = _table_of(subnet_id, tables)
    route = _default_route(table)
    target = _target(route)
    served = _services_with_endpoints(aws, subnet["VpcId"], table)
    missing = [service for service in needed if service not in served]
    remedy = (
        f"Route {ANYWHERE} in {table.get('RouteTableId', 'its route table')} to a NAT gateway in a public subnet, "
        f"or add VPC endpoints for {', '.join(missing)}. {_RESTORE}"
    )
    if route.get("State") == "blackhole":
        fault = f"The route out of {subnet_id} is a black hole: {target} is gone"
    elif target.startswith("nat-"):
        fault = _nat_fault(aws, target, tables)
    else:
        fault = route_fault(subnet_id, target if route else None)

    if not missing:
        yield Finding(_NAME, "pass", f"{subnet_id} has VPC endpoints for {', '.join(needed)}.")
    elif fault:
        yield Finding(_NAME, "fail", f"{fault}, so nodes cannot pull the image or reach AWS.", remedy)
    elif not target.startswith("nat-"):
        detail = f"{subnet_id} sends its traffic to {target}, and what lies beyond cannot be seen from here."
        yield Finding(_NAME, "unknown", detail, "Try it with --probe.")
    else:
        yield Finding(_NAME, "pass", f"{subnet_id} reaches the internet through {target}.")
        if "s3" in missing:
            detail = f"Data and image layers go through {target}, which charges by the gigabyte."
            yield Finding("S3 endpoint", "warn", detail, f"Add an S3 gateway endpoint to {table['RouteTableId']}.")


def _table_of(subnet_id: str, tables: list[Record]) -> Record:
    """A subnet's route table. One with no table of its own uses the VPC's main one."""
    links = [(link, table) for table in tables for link in table.get("Associations", [])]
    own = [table for link, table in links if link.get("SubnetId") == subnet_id]
    return next(iter(own + [table for link, table in links if link.get("Main")]), {})


def _default_route(table: Record) -> Record:
    return next((route for route in table.get("Routes", []) if route.get("DestinationCidrBlock") == ANYWHERE), {})


def _target(route: Record) -> str:
    keys = [
        key for key in route if key.endswith(("Id", "Arn")) and not key.startswith(("Destination", "InstanceOwner"))
    ]
    return next((str(route[key]) for key in keys if route[key]), "")


def _nat_fault(aws: Aws, nat_id: str, tables: list[Record]) -> str:
    nat = next(iter(describe(aws, "describe_nat_gateways", "NatGateways", "nat-gateway-id", [nat_id])), {})
    if nat.get("State") != "available":
        return f"The NAT gateway {nat_id} is {nat.get('State', 'gone')}"
    if not nat.get("SubnetId"):  # A regional gateway brings its own route.
        return ""
    onward = _default_route(_table_of(nat["SubnetId"], tables))
    if not onward or onward.get("State") == "blackhole" or _target(onward) == nat_id:
        return f"The NAT gateway {nat_id} is in {nat['SubnetId']}, which has no route to an internet gateway"
    return ""


def _services_with_endpoints(aws: Aws, vpc_id: str, table: Record) -> set[str]:
    return {
        endpoint["ServiceName"].partition(f".{aws.region}.")[2]
        for endpoint in describe(aws, "describe_vpc_endpoints", "VpcEndpoints", "vpc-id", [vpc_id])
        if endpoint["State"].lower() == "available"
        and (endpoint.get("PrivateDnsEnabled") or table.get("RouteTableId") in endpoint.get("RouteTableIds", []))
    }


def _check_acl(aws: Aws, subnet_id: str) -> Iterator[Finding]:
    """Check both ways, as network ACLs keep no state, and so replies need a rule of their own."""
    for acl in describe(aws, "describe_network_acls", "NetworkAcls", "association.subnet-id", [subnet_id]):
        for outward, port, traffic in ((True, 443, "HTTPS going out"), (False, 40000, "replies coming in")):
            rules = [rule for rule in acl["Entries"] if rule["Egress"] == outward and _covers(rule, port)]
            # Rules for single networks may well let AWS's own addresses through.
            for rule in sorted(rules, key=lambda rule: rule["RuleNumber"]):
                if rule["RuleAction"] == "allow":
                    break
                if rule.get("CidrBlock") == ANYWHERE:
                    detail = f"Rule {rule['RuleNumber']} of {acl['NetworkAclId']} denies {traffic}."
                    yield Finding("Network ACL", "fail", detail, "Allow TCP 443 out, and TCP 1024-65535 in.")
                    break


def _covers(rule: Record, port: int) -> bool:
    ports = rule.get("PortRange") or {}
    is_tcp = rule["Protocol"] == "6" and ports.get("From", 0) <= port <= ports.get("To", 65535)
    return bool(rule.get("CidrBlock")) and (rule["Protocol"] == "-1" or is_tcp)
