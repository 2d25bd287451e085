"""The account's limit on running On-Demand vCPUs. Batch does not check it, and a job past it waits for ever."""

import re
from dataclasses import dataclass

from ...base.aws import FAILED_CALL, Aws

_FAMILIES = {
    "dl": ("L-6E869C2A", "DL"),
    "g|gr|vt": ("L-DB2E81BA", "G and VT"),
    "p": ("L-417A185B", "P"),
    "trn": ("L-2C3B7624", "Trn"),
    "inf": ("L-1945791B", "Inf"),
    "hpc": ("L-F7808C92", "HPC"),
    "x": ("L-7295265B", "X"),
    "[acdhimrtz]|im|is": ("L-1216C47A", "Standard"),
}


@dataclass(frozen=True)
class Quota:
    vcpus: int
    code: str
    family: str

    def shortfall(self, needed: int) -> str | None:
        if needed <= self.vcpus:
            return None
        return (
            f"The job needs {needed} vCPUs, but the account's quota for On-Demand {self.family} instances is "
            f"{self.vcpus}. Use fewer nodes or another pool, or ask for more: aws service-quotas "
            f"request-service-quota-increase --service-code ec2 --quota-code {self.code} --desired-value {needed}"
        )


def vcpu_quota(aws: Aws, instance_type: str) -> Quota | None:
    """The account's quota for this type's family, or None if it cannot be read."""
    for pattern, (code, family) in _FAMILIES.items():
        if re.match(rf"({pattern})\d", instance_type):
            try:
                reply = aws.client_without_retries("service-quotas").get_service_quota(
                    ServiceCode="ec2", QuotaCode=code
                )
            except FAILED_CALL:
                return None
            return Quota(int(reply["Quota"]["Value"]), code, family)
    return None
