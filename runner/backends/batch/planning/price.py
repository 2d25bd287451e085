"""What a node costs an hour. An unknown price is None, never zero."""

import json
import time
from datetime import UTC, datetime, timedelta

from ....base.aws import FAILED_CALL, Aws
from ....base.folders import cache_folder
from ....contract.storage.stores import FolderStore
from ....outputs import PoolOutputs

_KEEP_PRICE_SECONDS = 7 * 86400
_KEEP_UNKNOWN_SECONDS = 600  # So that a denied call does not slow every submit.
_PRICING_REGION = "us-east-1"  # One of the few that serve the Pricing API, for all regions.


def price_per_hour(aws: Aws, pool: PoolOutputs) -> float | None:
    """In dollars, for the dearest of the pool's types."""
    return max(prices_by_type(aws, pool).values(), default=None)


def prices_by_type(aws: Aws, pool: PoolOutputs) -> dict[str, float]:
    """The price set on the pool, or else AWS's for Linux. A type whose price is unknown is left out."""
    if pool.price_per_hour is not None or pool.capacity_block:  # A block is paid for in advance.
        return dict.fromkeys(pool.spot_types or [pool.node.instance_type], pool.price_per_hour or 0)
    if pool.spot_types:
        return _spot_prices(aws, pool)
    price = on_demand_price(aws, pool.node.instance_type)
    return {} if price is None else {pool.node.instance_type: price}


def _spot_prices(aws: Aws, pool: PoolOutputs) -> dict[str, float]:
    """The history starts with the price that was then in force. An hour ago is past by any clock that AWS accepts."""
    since = datetime.now(UTC) - timedelta(hours=1)
    wanted = {"InstanceTypes": pool.spot_types, "ProductDescriptions": ["Linux/UNIX"], "AvailabilityZone": pool.zone}
    try:
        reply = aws.client_without_retries("ec2").describe_spot_price_history(StartTime=since, **wanted)
    except FAILED_CALL:
        return {}
    by_age = sorted(reply["SpotPriceHistory"], key=lambda each: each["Timestamp"])
    return {each["InstanceType"]: float(each["SpotPrice"]) for each in by_age}


def on_demand_price(aws: Aws, instance_type: str) -> float | None:
    cache, name = FolderStore(cache_folder() / "prices"), f"{aws.region}-{instance_type}.json"
    kept = json.loads(cache.read(name) or '{"price": null, "until": 0}')
    if kept["until"] < time.time():
        fresh = _look_up(aws, instance_type)
        lifetime = _KEEP_PRICE_SECONDS if fresh else _KEEP_UNKNOWN_SECONDS
        kept = {"price": fresh or kept["price"], "until": time.time() + lifetime}
        cache.write(name, json.dumps(kept).encode())
    price: float | None = kept["price"]
    return price


def _look_up(aws: Aws, instance_type: str) -> float | None:
    wanted = {
        "instanceType": instance_type,
        "regionCode": aws.region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    try:
        reply = aws.client_without_retries("pricing", _PRICING_REGION).get_products(
            ServiceCode="AmazonEC2", Filters=filters
        )
    except FAILED_CALL:
        return None
    prices = {
        float(dimension["pricePerUnit"].get("USD", 0))
        for product in map(json.loads, reply.get("PriceList", []))
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    }
    return max(prices, default=0) or None
