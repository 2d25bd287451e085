"""Where a service and its load balancer live: in one of our networks, or in subnets that are given by id."""

from typing import NamedTuple

import pulumi
import pulumi_aws as aws

from ..config.errors import SettingsError
from ..vpc.network import Network
from ..vpc.subnets import Subnets


class TaskNetwork(NamedTuple):
    vpc_id: pulumi.Input[str]
    subnets: Subnets
    public_subnets: Subnets
    cidr: pulumi.Input[str] | None = None

    @classmethod
    def of(
        cls,
        name: str,
        network: Network | None,
        vpc_id: pulumi.Input[str] | None,
        subnets: Subnets | None,
        public_subnets: Subnets | None,
    ) -> "TaskNetwork":
        if network and vpc_id is None and subnets is None and public_subnets is None:
            return cls(network.vpc_id, network.private_subnets, network.public_subnets, network.cidr)
        if network is None and vpc_id is not None and subnets is not None:
            return cls(vpc_id, subnets, public_subnets or [])
        raise SettingsError(f"{name} needs either network, or vpc_id and subnets. Pass one of the two.")

    def vpc_range(self, opts: pulumi.InvokeOptions) -> pulumi.Input[str]:
        return self.cidr or aws.ec2.get_vpc_output(id=self.vpc_id, opts=opts).cidr_block
