"""A sound network for a pool, which tests then break."""

import uuid
from dataclasses import dataclass

import boto3


@dataclass
class Network:
    vpc: str
    subnet: str
    table: str
    public_table: str
    gateway: str
    nat: str
    group: str

    @property
    def peers(self):
        return {
            "GroupId": self.group,
            "IpPermissions": [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": self.group}]}],
        }


def make_network():
    ec2 = boto3.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]

    def subnet_with_route(cidr, **target):
        subnet = ec2.create_subnet(VpcId=vpc, CidrBlock=cidr, AvailabilityZone="us-east-1a")["Subnet"]["SubnetId"]
        table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **target)
        return subnet, table

    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    public, public_table = subnet_with_route("10.0.0.0/24", GatewayId=gateway)
    address = ec2.allocate_address(Domain="vpc")["AllocationId"]
    nat = ec2.create_nat_gateway(SubnetId=public, AllocationId=address)["NatGateway"]["NatGatewayId"]
    subnet, table = subnet_with_route("10.0.1.0/24", NatGatewayId=nat)
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName="com.amazonaws.us-east-1.s3", RouteTableIds=[table])
    group = ec2.create_security_group(GroupName=uuid.uuid4().hex, Description="nodes", VpcId=vpc)["GroupId"]
    network = Network(vpc, subnet, table, public_table, gateway, nat, group)
    ec2.authorize_security_group_ingress(**network.peers)
    return network
