"""A stack's outputs."""

from typing import Any


def upgrade_outputs(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 named no release, and had the Spot pools under a key of their own."""
    if values["format"] > 1:
        return values
    pools, spot_pools = values.get("pools") or {}, values.get("spotPools") or {}
    if isinstance(pools, dict) and isinstance(spot_pools, dict):
        pools = pools | spot_pools
    return values | {"pools": pools, "release": "0.2.0" if values.get("features") else "0.1.0"}
