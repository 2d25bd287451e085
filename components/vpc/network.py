"""A new VPC with private subnets and their way to AWS; or the user's own, by ids."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.base.routes import needed_endpoints
from ...runner.outputs import NetworkOutputs
from ..component import Component, Tags, depending_on
from ..config.errors import refuse
from ..config.inputs import OrOutput, is_known, resolved
from ..iam.policies import Account
from ..look_ups import once
from ..operations.safeguards import Safeguards
from .network_settings import (
    NetworkSettings,
    network_problems,
    network_zones,
    own_subnets,
    route_warnings,
    subnet_ranges,
)
from .subnets import ByZone, subnet_ids

_ENDPOINT_ZONES = 2  # Each is billed. Every zone reaches them, and one may fail.


class Network(Component):
    """A new VPC with private subnets that reach AWS, or your own VPC, which is only looked up.

    Subnets are free, so a new VPC has them in every zone, and a pool can change zones without touching it.

    Args:
        name: The prefix of the resources' names.
        settings: Which VPC to use. Default: a new one at 10.0.0.0/16.
        endpoints: The AWS services that instances use, such as ecr.api. With `nat: none` each gets an endpoint.
            Default: those of a pool.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        vpc_id: The VPC's id.
        cidr: The VPC's range of addresses.
        private_subnets: The id of each zone's private subnet, by zone.
        public_subnets: The id of each zone's public subnet, by zone. Where the settings hold Outputs, these two and
            `cidr` are Outputs too.
        outputs: The ids, for `PublishedOutputs`.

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
        endpoints: Sequence[str] | None = None,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Network", name, tags, opts, settings=settings)
        self._endpoints = endpoints or needed_endpoints()
        settings = settings or NetworkSettings()
        if not settings.vpc_id:
            self._create(name, settings, network_zones(settings, self.lookup()))
            if safeguards and safeguards.hardening:
                self._log_flows(name, safeguards.hardening.log_bucket)
        elif is_known(settings):
            self.cidr, self.private_subnets, self.public_subnets = self._look_up(settings)
        else:
            found = resolved(settings).apply(self._look_up)
            self.cidr, self.private_subnets, self.public_subnets = found[0], found[1], found[2]
        self.vpc_id = pulumi.Output.from_input(settings.vpc_id or self.vpc.id)
        self.outputs = pulumi.Output.all(
            vpc_id=self.vpc_id,
            private_subnet_ids=subnet_ids(self.private_subnets),
            public_subnet_ids=subnet_ids(self.public_subnets),
        ).apply(lambda known: NetworkOutputs(**known))
        self.register_outputs({"vpcId": self.vpc_id})

    def _look_up(self, settings: NetworkSettings) -> list[Any]:
        """The VPC's range, its private subnets and its public ones."""
        refuse(network_problems(settings, self.lookup()))
        assert settings.vpc_id
        vpc = once(aws.ec2.get_vpc)(id=settings.vpc_id, opts=self.lookup())
        if not (vpc.enable_dns_support and vpc.enable_dns_hostnames):
            pulumi.log.warn(
                f"network.vpcId is {settings.vpc_id}, which lacks DNS support or DNS host names, so instances may not "
                "find AWS's endpoints or a shared folder. Turn both on with `aws ec2 modify-vpc-attribute`."
            )
        for warning in route_warnings(settings.vpc_id, settings.private_subnet_ids, self._endpoints, self.lookup()):
            pulumi.log.warn(warning)
        return [
            vpc.cidr_block,
            own_subnets(settings.vpc_id, settings.private_subnet_ids, self.lookup()),
            own_subnets(settings.vpc_id, settings.public_subnet_ids, self.lookup()),
        ]

    def _create(self, name: str, settings: NetworkSettings, zones: list[str]) -> None:
        self.cidr = str(settings.cidr)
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
            private_ranges[zone], public_ranges[zone] = subnet_ranges(settings.cidr, zone)

        gateway = aws.ec2.InternetGateway(name, vpc_id=self.vpc_id, tags=name_tag, opts=self.child())
        public_table = self._route_table(f"{name}-public")
        internet_route = self._default_route(f"{name}-public", public_table, gateway_id=gateway.id)
        self.public_subnets = {
            zone: self._subnet(f"{name}-public", zone, public_ranges[zone], public_table, [internet_route])
            for zone in zones
        }

        ways_out: dict[str, tuple[aws.ec2.RouteTable, list[aws.ec2.Route]]] = {}
        for zone in zones if settings.nat == "perZone" else zones[:1]:
            own = f"{name}-{zone[-1]}" if ways_out else name  # The first zone's serve any that has none.
            table, routes = self._route_table(f"{own}-private"), []
            if settings.nat != "none":
                address = aws.ec2.Eip(own, domain="vpc", tags={"Name": own}, opts=self.child(depends_on=[gateway]))
                nat = aws.ec2.NatGateway(
                    own,
                    allocation_id=address.id,
                    subnet_id=self.public_subnets[zone],
                    tags={"Name": own},
                    opts=self.child(),
                )
                routes.append(self._default_route(f"{own}-private", table, nat_gateway_id=nat.id))
            ways_out[zone] = table, routes
        private = {
            zone: self._subnet(f"{name}-private", zone, private_ranges[zone], *ways_out.get(zone, ways_out[zones[0]]))
            for zone in zones
        }
        # Data and image layers then bypass the NAT gateway, which charges by the gigabyte.
        self.s3_endpoint = self._endpoint(
            name, "s3", vpc_endpoint_type="Gateway", route_table_ids=[table.id for table, _ in ways_out.values()]
        )
        endpoints = self._interface_endpoints(name, list(private.values())) if settings.nat == "none" else []
        self.private_subnets = {zone: depending_on(subnet, *endpoints) for zone, subnet in private.items()}

    def _interface_endpoints(self, name: str, subnets: list[pulumi.Output[str]]) -> list[aws.ec2.VpcEndpoint]:
        group = aws.ec2.SecurityGroup(
            f"{name}-endpoints",
            vpc_id=self.vpc_id,
            description="HTTPS from the VPC to the endpoints",
            ingress=[{"protocol": "tcp", "from_port": 443, "to_port": 443, "cidr_blocks": [self.cidr]}],
            opts=self.child(),
        )
        return [
            self._endpoint(
                name,
                service,
                vpc_endpoint_type="Interface",
                private_dns_enabled=True,
                subnet_ids=subnets[:_ENDPOINT_ZONES],
                security_group_ids=[group.id],
            )
            for service in self._endpoints
            if service != "s3"
        ]

    def _endpoint(self, name: str, service: str, **arguments: Any) -> aws.ec2.VpcEndpoint:
        full_name = f"com.amazonaws.{Account.look_up(self.lookup()).region}.{service}"
        return aws.ec2.VpcEndpoint(
            f"{name}-{service}", vpc_id=self.vpc_id, service_name=full_name, **arguments, opts=self.child()
        )

    def _log_flows(self, name: str, bucket: pulumi.Output[str]) -> None:
        aws.ec2.FlowLog(
            name,
            vpc_id=self.vpc_id,
            traffic_type="ALL",
            log_destination_type="s3",
            log_destination=bucket.apply(Account.look_up(self.lookup()).s3_arn),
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
        self, prefix: str, zone: str, cidr: str, table: aws.ec2.RouteTable, routes: list[aws.ec2.Route]
    ) -> pulumi.Output[str]:
        """Create a subnet. Whatever uses the returned id also waits for the subnet's default route."""
        name = f"{prefix}-{zone[-1]}"
        subnet = aws.ec2.Subnet(
            name, vpc_id=self.vpc_id, availability_zone=zone, cidr_block=cidr, tags={"Name": name}, opts=self.child()
        )
        link = aws.ec2.RouteTableAssociation(name, subnet_id=subnet.id, route_table_id=table.id, opts=self.child())
        return depending_on(subnet.id, link, *routes)
