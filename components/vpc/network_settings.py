"""The network's settings, and their checks against the user's own VPC."""

from collections.abc import Sequence
from ipaddress import IPv4Network
from typing import Annotated, Literal, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, field_validator, model_validator

from ...runner.base.routes import ANYWHERE, route_fault
from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, matching
from ..look_ups import once

VpcId = Annotated[str, matching(r"vpc-[0-9a-f]+", "a VPC's id looks like vpc-0abc123")]
SubnetId = Annotated[str, matching(r"subnet-[0-9a-f]+", "a subnet's id looks like subnet-0abc123")]
# This zone has no NAT gateways and no current instance types.
_CONSTRAINED_ZONE_IDS = ["use1-az3"]


class NetworkSettings(ComponentSettings):
    """Configures the network: the addresses of a new VPC, or the ids of your own VPC and subnets."""

    cidr: IPv4Network = Field(IPv4Network("10.0.0.0/16"), description="The addresses of a new VPC, /16 to /20.")
    nat: Literal["single", "perZone", "none"] = Field(
        "single",
        description="A new VPC's way out: one NAT gateway; one in each zone, so that a zone may fail; or `none`, "
        "with endpoints for the AWS services that the stack uses and no internet.",
    )
    vpc_id: OrOutput[VpcId] | None = Field(None, description="Your own VPC, instead of a new one.")
    private_subnet_ids: OrOutput[list[OrOutput[SubnetId]]] = Field(
        [], description="Subnets of your VPC for instances, one a zone. They need a NAT gateway or endpoints."
    )
    public_subnet_ids: OrOutput[list[OrOutput[SubnetId]]] = Field(
        [], description="Subnets of your VPC for a public load balancer."
    )

    @field_validator("cidr")
    @classmethod
    def _has_room_for_subnets(cls, cidr: IPv4Network) -> IPv4Network:
        if not 16 <= cidr.prefixlen <= 20:
            raise ValueError("the VPC's size is /16 to /20. Write it like 10.0.0.0/16")
        return cidr

    @model_validator(mode="after")
    def _is_new_or_existing(self) -> Self:
        if bool(self.vpc_id) != bool(self.private_subnet_ids) or (self.public_subnet_ids and not self.vpc_id):
            raise ValueError("your own network needs vpcId and privateSubnetIds. Set both, or neither for a new VPC")
        if self.vpc_id and (keys := sorted(self.model_fields_set & {"cidr", "nat"})):
            raise ValueError(f"{keys[0]} is for a new VPC, but vpcId names your own. Remove one")
        return self


def subnet_ranges(cidr: IPv4Network, zone: str) -> tuple[str, str]:
    """A zone's private and public range. They depend on its letter alone, so that a new zone moves no subnet."""
    index = ord(zone[-1]) - ord("a")
    private_ranges = list(cidr.subnets(prefixlen_diff=4))
    public_ranges = list(private_ranges[-1].subnets(prefixlen_diff=4))  # They share the last sixteenth of the VPC.
    return str(private_ranges[index]), str(public_ranges[index])


def network_zones(settings: NetworkSettings, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    """The zones that have, or will have, a private subnet."""
    if settings.vpc_id:
        return sorted(own_subnets(settings.vpc_id, settings.private_subnet_ids, opts))
    # The filter leaves out Local and Wavelength Zones.
    found = once(aws.get_availability_zones)(
        filters=[{"name": "zone-type", "values": ["availability-zone"]}],
        exclude_zone_ids=_CONSTRAINED_ZONE_IDS,
        opts=opts,
    )
    return sorted(found.names)


def network_problems(settings: NetworkSettings, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if not settings.vpc_id:
        return []
    known = _subnet_ids(settings.vpc_id, opts)
    if not known:
        return [f"network.vpcId is {settings.vpc_id}, but this region has no such VPC with subnets. Check the id."]
    found = []
    subnet_lists = {"privateSubnetIds": settings.private_subnet_ids, "publicSubnetIds": settings.public_subnet_ids}
    for key, ids in subnet_lists.items():
        by_zone: dict[str, list[str]] = {}
        for subnet in ids:
            if subnet in known:
                by_zone.setdefault(once(aws.ec2.get_subnet)(id=subnet, opts=opts).availability_zone, []).append(subnet)
            else:
                found.append(f"network.{key} has {subnet}, but {settings.vpc_id} has no such subnet. Check the id.")
        found += [
            f"network.{key} has two subnets in {zone}, but each zone takes one. Keep one of {', '.join(same)}."
            for zone, same in by_zone.items()
            if len(same) > 1
        ]
    return found


def route_warnings(
    vpc_id: str, subnets: Sequence[str], needed: Sequence[str], opts: pulumi.InvokeOptions | None
) -> list[str]:
    """Private subnets with no way out. They are not refused, as the rest of the way may lie beyond this VPC."""

    def tables(name: str, value: str) -> Sequence[str]:
        return once(aws.ec2.get_route_tables)(vpc_id=vpc_id, filters=[{"name": name, "values": [value]}], opts=opts).ids

    faults: list[str] = []
    for subnet in subnets:
        for table in tables("association.subnet-id", subnet) or tables("association.main", "true") or ():
            routes = once(aws.ec2.get_route_table)(route_table_id=table, opts=opts).routes
            target = next((route.gateway_id or "" for route in routes if route.cidr_block == ANYWHERE), None)
            faults += filter(None, [route_fault(subnet, target)])
    if not faults or not (missing := [name for name in needed if not _has_endpoint(vpc_id, name, opts)]):
        return []
    return [
        f"In network.privateSubnetIds, {fault}, so nothing there can pull its image or reach AWS. "
        f"Name a subnet with a NAT gateway, or add VPC endpoints for {', '.join(missing)}."
        for fault in faults
    ]


def _has_endpoint(vpc_id: str, name: str, opts: pulumi.InvokeOptions | None) -> bool:
    service = f"com.amazonaws.{once(aws.get_region)(opts=opts).region}.{name}"
    try:
        once(aws.ec2.get_vpc_endpoint)(vpc_id=vpc_id, service_name=service, opts=opts)
    except Exception as error:  # A failed look-up has no narrower type.
        return "multiple" in str(error)  # S3 may have a gateway and an interface.
    return True


def _subnet_ids(vpc_id: str, opts: pulumi.InvokeOptions | None) -> Sequence[str]:
    return once(aws.ec2.get_subnets)(filters=[{"name": "vpc-id", "values": [vpc_id]}], opts=opts).ids


def own_subnets(vpc_id: str, ids: Sequence[str], opts: pulumi.InvokeOptions | None) -> dict[str, str]:
    """Those of `ids` that are in the VPC, by zone."""
    if not ids:
        return {}
    known = _subnet_ids(vpc_id, opts)
    return {
        once(aws.ec2.get_subnet)(id=subnet, opts=opts).availability_zone: subnet for subnet in ids if subnet in known
    }
