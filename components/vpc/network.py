"""A new VPC with private subnets, one NAT gateway and an S3 endpoint; or the user's own, by ids."""

from collections.abc import Sequence
from ipaddress import IPv4Network
from typing import Annotated, Any, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, field_validator, model_validator

from ...runner.base.routes import ANYWHERE, SERVICES, route_fault
from ..component import Component, Tags, depending_on
from ..config.errors import refuse
from ..config.inputs import OrOutput, is_known, resolved
from ..config.settings import ComponentSettings, matching
from .subnets import ByZone

VpcId = Annotated[str, matching(r"vpc-[0-9a-f]+", "a VPC's id looks like vpc-0abc123")]
SubnetId = Annotated[str, matching(r"subnet-[0-9a-f]+", "a subnet's id looks like subnet-0abc123")]
# This zone has no NAT gateways and no current instance types.
_CONSTRAINED_ZONE_IDS = ["use1-az3"]


class NetworkSettings(ComponentSettings):
    """Configures the network: the addresses of a new VPC, or the ids of your own VPC and subnets."""

    cidr: IPv4Network = Field(IPv4Network("10.0.0.0/16"), description="The addresses of a new VPC, /16 to /20.")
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
        if self.vpc_id and "cidr" in self.model_fields_set:
            raise ValueError("cidr is for a new VPC, but vpcId names your own. Remove one")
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
        return sorted(_own_subnets(settings.vpc_id, settings.private_subnet_ids, opts))
    # The filter leaves out Local and Wavelength Zones.
    found = aws.get_availability_zones(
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
                by_zone.setdefault(aws.ec2.get_subnet(id=subnet, opts=opts).availability_zone, []).append(subnet)
            else:
                found.append(f"network.{key} has {subnet}, but {settings.vpc_id} has no such subnet. Check the id.")
        found += [
            f"network.{key} has two subnets in {zone}, but each zone takes one. Keep one of {', '.join(same)}."
            for zone, same in by_zone.items()
            if len(same) > 1
        ]
    return found


def _route_warnings(vpc_id: str, subnets: Sequence[str], opts: pulumi.InvokeOptions | None) -> list[str]:
    """Private subnets with no way out. They are not refused, as the rest of the way may lie beyond this VPC."""

    def tables(name: str, value: str) -> Sequence[str]:
        return aws.ec2.get_route_tables(vpc_id=vpc_id, filters=[{"name": name, "values": [value]}], opts=opts).ids

    faults: list[str] = []
    for subnet in subnets:
        for table in tables("association.subnet-id", subnet) or tables("association.main", "true") or ():
            routes = aws.ec2.get_route_table(route_table_id=table, opts=opts).routes
            target = next((route.gateway_id or "" for route in routes if route.cidr_block == ANYWHERE), None)
            faults += filter(None, [route_fault(subnet, target)])
    if not faults or not (missing := [name for name in SERVICES if not _has_endpoint(vpc_id, name, opts)]):
        return []
    return [
        f"In network.privateSubnetIds, {fault}, so nothing there can pull its image or reach AWS. "
        f"Name a subnet with a NAT gateway, or add VPC endpoints for {', '.join(missing)}."
        for fault in faults
    ]


def _has_endpoint(vpc_id: str, name: str, opts: pulumi.InvokeOptions | None) -> bool:
    service = f"com.amazonaws.{aws.get_region(opts=opts).region}.{name}"
    try:
        aws.ec2.get_vpc_endpoint(vpc_id=vpc_id, service_name=service, opts=opts)
    except Exception as error:  # A failed look-up has no narrower type.
        return "multiple" in str(error)  # S3 may have a gateway and an interface.
    return True


def _subnet_ids(vpc_id: str, opts: pulumi.InvokeOptions | None) -> Sequence[str]:
    return aws.ec2.get_subnets(filters=[{"name": "vpc-id", "values": [vpc_id]}], opts=opts).ids


def _own_subnets(vpc_id: str, ids: Sequence[str], opts: pulumi.InvokeOptions | None) -> dict[str, str]:
    """Those of `ids` that are in the VPC, by zone."""
    if not ids:
        return {}
    known = _subnet_ids(vpc_id, opts)
    return {aws.ec2.get_subnet(id=subnet, opts=opts).availability_zone: subnet for subnet in ids if subnet in known}


class Network(Component):
    """A new VPC with one NAT gateway and an S3 endpoint, or your own VPC, which is only looked up.

    Subnets are free, so a new VPC has them in every zone, and a pool can change zones without touching it.

    Args:
        name: The prefix of the resources' names.
        settings: Which VPC to use. Default: a new one at 10.0.0.0/16.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        vpc_id: The VPC's id.
        cidr: The VPC's range of addresses.
        private_subnets: The id of each zone's private subnet, by zone.
        public_subnets: The id of each zone's public subnet, by zone. Where the settings hold Outputs, these two and
            `cidr` are Outputs too.

    Raises:
        SettingsError: Your VPC or one of its subnets does not exist, or two subnets of one kind share a zone.
    """

    vpc_id: pulumi.Output[str]
    cidr: OrOutput[str]
    private_subnets: OrOutput[ByZone]
    public_subnets: OrOutput[ByZone]

    def __init__(
        self,
        name: str,
        settings: NetworkSettings | None = None,
        *,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Network", name, tags, opts)
        settings = settings or NetworkSettings()
        if not settings.vpc_id:
            self._create(name, settings.cidr, network_zones(settings, self.lookup()))
        elif is_known(settings):
            self.cidr, self.private_subnets, self.public_subnets = self._look_up(settings)
        else:
            found = resolved(settings).apply(self._look_up)
            self.cidr, self.private_subnets, self.public_subnets = found[0], found[1], found[2]
        self.vpc_id = pulumi.Output.from_input(settings.vpc_id or self.vpc.id)
        self.register_outputs({"vpcId": self.vpc_id})

    def _look_up(self, settings: NetworkSettings) -> list[Any]:
        """The VPC's range, its private subnets and its public ones."""
        refuse(network_problems(settings, self.lookup()))
        assert settings.vpc_id
        vpc = aws.ec2.get_vpc(id=settings.vpc_id, opts=self.lookup())
        if not (vpc.enable_dns_support and vpc.enable_dns_hostnames):
            pulumi.log.warn(
                f"network.vpcId is {settings.vpc_id}, which lacks DNS support or DNS host names, so instances may not "
                "find AWS's endpoints or a shared folder. Turn both on with `aws ec2 modify-vpc-attribute`."
            )
        for warning in _route_warnings(settings.vpc_id, settings.private_subnet_ids, self.lookup()):
            pulumi.log.warn(warning)
        return [
            vpc.cidr_block,
            _own_subnets(settings.vpc_id, settings.private_subnet_ids, self.lookup()),
            _own_subnets(settings.vpc_id, settings.public_subnet_ids, self.lookup()),
        ]

    def _create(self, name: str, cidr: IPv4Network, zones: list[str]) -> None:
        self.cidr = str(cidr)
        name_tag = {"Name": name}
        self.vpc = aws.ec2.Vpc(
            name,
            cidr_block=self.cidr,
            enable_dns_support=True,
            enable_dns_hostnames=True,
            tags=name_tag,
            opts=self.child(),
        )
        self.vpc_id = self.vpc.id
        private_ranges: dict[str, str] = {}
        public_ranges: dict[str, str] = {}
        for zone in zones:
            private_ranges[zone], public_ranges[zone] = subnet_ranges(cidr, zone)

        gateway = aws.ec2.InternetGateway(name, vpc_id=self.vpc_id, tags=name_tag, opts=self.child())
        public_table = self._route_table(f"{name}-public")
        internet_route = self._default_route(f"{name}-public", public_table, gateway_id=gateway.id)
        self.public_subnets = {
            zone: self._subnet(f"{name}-public", zone, public_ranges[zone], public_table, internet_route)
            for zone in zones
        }

        address = aws.ec2.Eip(name, domain="vpc", tags=name_tag, opts=self.child(depends_on=[gateway]))
        self.nat_gateway = aws.ec2.NatGateway(
            name, allocation_id=address.id, subnet_id=self.public_subnets[zones[0]], tags=name_tag, opts=self.child()
        )
        private_table = self._route_table(f"{name}-private")
        nat_route = self._default_route(f"{name}-private", private_table, nat_gateway_id=self.nat_gateway.id)
        self.private_subnets = {
            zone: self._subnet(f"{name}-private", zone, private_ranges[zone], private_table, nat_route)
            for zone in zones
        }

        # Data and image layers then bypass the NAT gateway, which charges by the gigabyte.
        self.s3_endpoint = aws.ec2.VpcEndpoint(
            f"{name}-s3",
            vpc_id=self.vpc_id,
            service_name=f"com.amazonaws.{aws.get_region(opts=self.lookup()).region}.s3",
            vpc_endpoint_type="Gateway",
            route_table_ids=[private_table.id],
            opts=self.child(),
        )

    def _route_table(self, name: str) -> aws.ec2.RouteTable:
        return aws.ec2.RouteTable(name, vpc_id=self.vpc_id, tags={"Name": name}, opts=self.child())

    def _default_route(
        self,
        name: str,
        table: aws.ec2.RouteTable,
        gateway_id: pulumi.Input[str] | None = None,
        nat_gateway_id: pulumi.Input[str] | None = None,
    ) -> aws.ec2.Route:
        return aws.ec2.Route(
            name,
            route_table_id=table.id,
            destination_cidr_block="0.0.0.0/0",
            gateway_id=gateway_id,
            nat_gateway_id=nat_gateway_id,
            opts=self.child(),
        )

    def _subnet(
        self, prefix: str, zone: str, cidr: str, table: aws.ec2.RouteTable, route: aws.ec2.Route
    ) -> pulumi.Output[str]:
        """Create a subnet. Whatever uses the returned id also waits for the subnet's default route."""
        name = f"{prefix}-{zone[-1]}"
        subnet = aws.ec2.Subnet(
            name, vpc_id=self.vpc_id, availability_zone=zone, cidr_block=cidr, tags={"Name": name}, opts=self.child()
        )
        link = aws.ec2.RouteTableAssociation(name, subnet_id=subnet.id, route_table_id=table.id, opts=self.child())
        return depending_on(subnet.id, link, route)
