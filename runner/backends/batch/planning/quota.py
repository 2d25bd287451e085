"""The account's limits on running vCPUs. Batch does not check them, and a job past one waits for ever."""

import re
from dataclasses import dataclass

from ....base.aws import FAILED_CALL, Aws
from ....outputs import PoolOutputs

# Each family's name, and the codes of its On-Demand and its Spot quota.
_FAMILIES = {
    "dl": ("DL", "L-6E869C2A", "L-85EED4F7"),
    "g|gr|vt": ("G and VT", "L-DB2E81BA", "L-3819A6DF"),
    "p": ("P", "L-417A185B", "L-7212CCBC"),
    "trn": ("Trn", "L-2C3B7624", "L-6B0D517C"),
    "inf": ("Inf", "L-1945791B", "L-B5D1601B"),
    "hpc": ("HPC", "L-F7808C92", ""),
    "x": ("X", "L-7295265B", "L-E3A00192"),
    "[acdhimrtz]|im|is": ("Standard", "L-1216C47A", "L-34B43A08"),
}


@dataclass(frozen=True)
class Quota:
    vcpus: int
    code: str
    family: str
    market: str = "On-Demand"

    def shortfall(self, needed: int) -> str | None:
        if needed <= self.vcpus:
            return None
        return (
            f"The job needs {needed} vCPUs, but the account's quota for {self.market} {self.family} instances is "
            f"{self.vcpus}. Use fewer nodes or another pool, or ask for more: aws service-quotas "
            f"request-service-quota-increase --service-code ec2 --quota-code {self.code} --desired-value {needed}"
        )


def pool_quota(aws: Aws, pool: PoolOutputs) -> Quota | None:
    """The quota that limits the pool. None if it is unknown, and for a Capacity Block, which uses none."""
    return None if pool.capacity_block else vcpu_quota(aws, pool.node.instance_type, spot=bool(pool.spot_types))


def vcpu_quota(aws: Aws, instance_type: str, *, spot: bool = False) -> Quota | None:
    """The account's quota for this type's family, or None if it cannot be read."""
    for pattern, (family, on_demand_code, spot_code) in _FAMILIES.items():
        code, market = (spot_code, "Spot") if spot else (on_demand_code, "On-Demand")
        if code and re.match(rf"({pattern})\d", instance_type):
            try:
                reply = aws.client_without_retries("service-quotas").get_service_quota(
                    ServiceCode="ec2", QuotaCode=code
                )
            except FAILED_CALL:
                return None
            return Quota(int(reply["Quota"]["Value"]), code, family, market)
    return None
