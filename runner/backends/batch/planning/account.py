"""What a plan needs to know from AWS about one pool, and what it refuses by that."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from ....base.aws import Aws
from ....contract.job.timeouts import SAVING_SECONDS
from ....jobs.job import Job
from ....outputs import PoolOutputs, StackOutputs
from .capacity_block import CapacityBlock, read_block
from .price import on_demand_price, prices_by_type
from .quota import Quota, pool_quota


@dataclass(frozen=True)
class AccountFacts:
    """What AWS says about a pool. A fact that could not be read is None."""

    submitter: str
    quota: Quota | None = None
    price_per_hour: float | None = None  # Of the pool's dearest type.
    spot_prices: dict[str, float] = field(default_factory=dict)  # For a Spot pool, by type, as is the next.
    on_demand_prices: dict[str, float] = field(default_factory=dict)
    block: CapacityBlock | None = None


def read_account_facts(aws: Aws, pool: PoolOutputs) -> AccountFacts:
    with ThreadPoolExecutor() as threads:
        quota = threads.submit(pool_quota, aws, pool)
        found = threads.submit(prices_by_type, aws, pool)
        listed = {name: threads.submit(on_demand_price, aws, name) for name in pool.spot_types}
        block = read_block(aws, pool) if pool.capacity_block else None
        caller, prices = aws.caller, found.result()
    on_demand = {name: price for name, asked in listed.items() if (price := asked.result())}
    spot = prices if pool.spot_types else {}
    return AccountFacts(caller, quota.result(), max(prices.values(), default=None), spot, on_demand, block)


def account_problems(job: Job, outputs: StackOutputs, facts: AccountFacts) -> list[str]:
    name = outputs.pool_name(job.pool)
    pool, fewest = outputs.pools[name], job.min_nodes or job.nodes
    found = []
    if facts.quota and (shortfall := facts.quota.shortfall(pool.node.vcpus * fewest)):
        found.append(shortfall)
    if job.max_cost and facts.price_per_hour is None:
        call = "ec2:DescribeSpotPriceHistory" if pool.spot_types else "pricing:GetProducts"
        found.append(
            f"max_cost cannot be kept, as the price of a {pool.node.instance_type} is unknown. "
            f"Set pools.{name}.pricePerHour, or allow {call}."
        )
    to_start = (facts.price_per_hour or 0) * fewest * (pool.boot_seconds + SAVING_SECONDS) / 3600
    if job.max_cost and outputs.controller and job.max_cost <= to_start:
        found.append(
            f"max_cost is ${job.max_cost:.2f}, but to start and stop {fewest} node(s) costs about ${to_start:.2f}. "
            f"Raise it, or lower pools.{name}.bootTime if that is too high."
        )
    return found


def account_notices(job: Job, outputs: StackOutputs, facts: AccountFacts) -> list[str]:
    name = outputs.pool_name(job.pool)
    pool, found = outputs.pools[name], []
    if facts.block:
        found.append(facts.block.notice(name, is_free=pool.price_per_hour is None))
    elif not facts.quota:
        found.append("The account's vCPU quota could not be read, so it was not checked.")
    elif (fit := facts.quota.vcpus // pool.node.vcpus) < job.nodes:
        found.append(f"The account's quota {facts.quota.code} has room for only {fit} nodes of pool {name}.")
    if facts.spot_prices and pool.price_per_hour is None:
        found.append("Spot prices change. Costs and max_cost go by those of now.")
    return found
