"""The forms in which components take subnets, and how they learn each one's zone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import pulumi
import pulumi_aws as aws

from ..config.errors import refuse
from ..config.inputs import when_known
from ..look_ups import once

T = TypeVar("T")
ByZone = Mapping[str, pulumi.Input[str]]
# By zone, or just the ids. With the zones given, more is checked and shown at preview.
Subnets = ByZone | Sequence[pulumi.Input[str]] | pulumi.Output[Sequence[str]] | pulumi.Output[Mapping[str, str]]


def with_zones(
    subnets: Subnets, use: Callable[[ByZone], pulumi.Output[T]], opts: pulumi.InvokeOptions | None
) -> pulumi.Output[T]:
    """Call `use` with the subnets by zone: at once if their zones are known, and else once they are."""
    if isinstance(subnets, Mapping):
        return use(subnets)
    return when_known(subnets, lambda known: use(known if isinstance(known, Mapping) else _by_zone(known, opts)))


def subnet_ids(subnets: Subnets) -> pulumi.Output[list[str]]:
    given: pulumi.Output[Any] = pulumi.Output.from_input(subnets)
    return given.apply(lambda known: list(known.values() if isinstance(known, Mapping) else known))


def _by_zone(ids: Sequence[str], opts: pulumi.InvokeOptions | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for subnet in ids:
        zone = once(aws.ec2.get_subnet)(id=subnet, opts=opts).availability_zone
        if zone in found:
            refuse([f"{found[zone]} and {subnet} are both in {zone}, but each zone takes one subnet. Remove one."])
        found[zone] = subnet
    return found
