"""What the planned resources cost a month when no job runs and no request comes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

NAME = "__name"  # Among the inputs, the resource's own name. A service and its scaling target have the same.
Planned = Sequence[tuple[str, Mapping[str, Any]]]  # Each resource's type and inputs.
_HOURS = 730
# List prices in us-east-1, in dollars a month.
_EACH = {
    "NatGateway": ("NAT gateway", 0.045 * _HOURS),
    "Eip": ("public address", 0.005 * _HOURS),
    "LoadBalancer": ("load balancer", 0.0225 * _HOURS),
    "MetricAlarm": ("alarm", 0.1),
    "Function": ("function of the controller", 0.3),
    "Dashboard": ("dashboard, unless it is one of the account's first three", 3),
    "Key": ("KMS key", 1),
    "Cluster": ("cluster's Container Insights, at about 13 metrics", 13 * 0.3),
    "Service": ("service's Container Insights, at about 25 metrics", 25 * 0.3),
}
_ENDPOINT_IN_A_ZONE = 0.01 * _HOURS
_EACH_GIB = {"gp3": 0.08, "gp2": 0.1, "io1": 0.125, "io2": 0.125}


@dataclass(frozen=True)
class Cost:
    """One line of a stack's idle cost.

    Attributes:
        what: What is billed.
        dollars: Its cost a month, or None if its price could not be read.
    """

    what: str
    dollars: float | None


def idle_cost(
    planned: Planned, price_per_hour: Callable[[str], float | None], vcpus_of: Callable[[str], int]
) -> list[Cost]:
    ours = [(kind.rpartition(":")[2], inputs) for kind, inputs in planned if kind.startswith("aws:")]
    costs = []
    for kind, (what, dollars) in _EACH.items():
        if count := sum(each == kind for each, _ in ours):
            costs.append(Cost(f"{count} x {what}", count * dollars))
    if endpoints := [inputs for _, inputs in ours if inputs.get("vpcEndpointType") == "Interface"]:
        zones = [len(ids) if isinstance(ids := each.get("subnetIds"), list) else 2 for each in endpoints]
        costs.append(Cost(f"{len(zones)} x VPC endpoint, in {max(zones)} zones", sum(zones) * _ENDPOINT_IN_A_ZONE))
    return [*costs, *_warm_costs(ours, price_per_hour, vcpus_of), *_fleet_costs(ours, price_per_hour)]


def _warm_costs(
    planned: Planned, price_per_hour: Callable[[str], float | None], vcpus_of: Callable[[str], int]
) -> Iterator[Cost]:
    """Of the pools with minNodes. A Capacity Block's are paid for already."""
    for kind, inputs in planned:
        resources = inputs["computeResources"] if kind == "ComputeEnvironment" else {}
        if resources.get("minVcpus") and resources["allocationStrategy"] != "BEST_FIT":
            name = min(resources["instanceTypes"], key=vcpus_of)
            count, hourly = int(resources["minVcpus"]) // vcpus_of(name), price_per_hour(name)
            what = f"{count} x {name} kept warm for {resources['tags']['Name']}, at On-Demand prices and without disks"
            yield Cost(what, hourly and count * hourly * _HOURS)


def _fleet_costs(planned: Planned, price_per_hour: Callable[[str], float | None]) -> Iterator[Cost]:
    def total(kind: str, key: str) -> int:
        return sum(int(inputs.get(key) or 0) for each, inputs in planned if each == kind)

    # With scaling, the count in the state is today's and not the idle one.
    counts = {inputs.get(NAME): inputs.get("desiredCount") for kind, inputs in planned if kind == "Service"}
    counts |= {inputs.get(NAME): inputs.get("minCapacity") for kind, inputs in planned if kind == "Target"}
    tasks = sum(int(each or 0) for each in counts.values())
    count = min(max(total("Group", "minSize"), tasks), total("Group", "maxSize"))
    templates = [inputs for kind, inputs in planned if kind == "LaunchTemplate" and inputs.get("instanceType")]
    if not count or not templates:
        return
    name, hourly = templates[0]["instanceType"], price_per_hour(templates[0]["instanceType"])
    yield Cost(
        f"{count} x {name} for the service, On-Demand and at most one a task", hourly and count * hourly * _HOURS
    )
    disk = templates[0]["blockDeviceMappings"][0]["ebs"]
    size = int(disk["volumeSize"])
    yield Cost(f"{count} x root volume of {size} GiB", count * size * _EACH_GIB[disk["volumeType"]])


def cost_lines(costs: Sequence[Cost]) -> list[str]:
    total = sum(cost.dollars or 0 for cost in costs)
    amount = "at least" if any(cost.dollars is None for cost in costs) else "about"
    dollars = f"{total:,.0f}" if total >= 10 else f"{total:.2f}"
    lines = [f"Idle, the stack costs {amount} ${dollars} a month, besides the data and images that it stores:"]
    for cost in costs:
        lines.append(f"  {'unknown' if cost.dollars is None else f'${cost.dollars:,.2f}':>10}  {cost.what}")
    return [*lines, "Instances are at this region's prices, and the rest at us-east-1's list prices."]
