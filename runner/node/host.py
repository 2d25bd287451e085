"""Which instance a node runs on. A container sees its host's kernel, and with it these two facts."""

import contextlib
from pathlib import Path


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def this_host() -> dict[str, str]:
    """The boot id, which lasts until a restart resets the GPUs, and the EC2 instance's id. Either may be empty."""
    tag = _read("/sys/devices/virtual/dmi/id/board_asset_tag")
    return {"boot": _read("/proc/sys/kernel/random/boot_id"), "instance": tag if tag.startswith("i-") else ""}
