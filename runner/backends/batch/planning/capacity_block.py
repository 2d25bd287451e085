"""When a pool's Capacity Block can be used. It is asked at each submit, since a block can be extended."""

import time
from dataclasses import dataclass

from ....base.aws import FAILED_CALL, Aws
from ....base.clock import aws_time
from ....errors import RankyardError
from ....outputs import PoolOutputs

# EC2 terminates the instances from 30 minutes before the end. The rest is for the last checkpoint.
_CLOSING_SECONDS = (30 + 10) * 60
_USABLE = ("active", "scheduled", "payment-pending")


@dataclass(frozen=True)
class CapacityBlock:
    starts_at: float
    closes_at: float  # When a run saves and leaves it.

    @property
    def future_start(self) -> str:
        """When the block begins, in words. Empty once it has begun."""
        return _moment(self.starts_at) if self.starts_at > aws_time() else ""

    def notice(self, pool: str, *, is_free: bool) -> str:
        start = f" starts at {self.future_start}, which the run waits for, and" if self.future_start else ""
        paid = " It was paid for in advance, so it adds nothing to the cost." if is_free else ""
        return f"Pool {pool}'s Capacity Block{start} is left, after a checkpoint, at {_moment(self.closes_at)}.{paid}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def read_block(aws: Aws, pool: PoolOutputs) -> CapacityBlock:
    """Raises if the pool can get no instance from it."""
    block_id = pool.capacity_block
    try:
        reply = aws.client("ec2").describe_capacity_reservations(CapacityReservationIds=[block_id])
    except FAILED_CALL as error:
        raise RankyardError(
            f"Capacity Block {block_id} cannot be read, so a run could not save before it ends ({error}). "
            "Check the pool's capacityBlock, and allow ec2:DescribeCapacityReservations."
        ) from None
    (found,) = reply["CapacityReservations"]
    if found.get("ReservationType") != "capacity-block":
        raise RankyardError(f"{block_id} is not a Capacity Block. Name it as the pool's capacityReservation instead.")
    kind, zone = found["InstanceType"], found["AvailabilityZone"]
    if (kind, zone) != (pool.node.instance_type, pool.zone):
        raise RankyardError(
            f"Capacity Block {block_id} is of {kind} in {zone}, but its pool asks for {pool.node.instance_type} in "
            f"{pool.zone}, so no node would start. Give the pool instanceType: {kind} and zone: {zone}."
        )
    block = CapacityBlock(found["StartDate"].timestamp(), found["EndDate"].timestamp() - _CLOSING_SECONDS)
    if found["State"] not in _USABLE or block.closes_at <= aws_time():
        fault = f"is {found['State']}" if found["State"] not in _USABLE else "ends in under 40 minutes"
        raise RankyardError(f"Capacity Block {block_id} {fault}. Use another pool, or give this one another block.")
    return block
