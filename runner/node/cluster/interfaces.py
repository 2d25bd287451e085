"""Network interfaces by address. Their names differ from place to place, and Batch adds one that leads nowhere."""

import contextlib
import fcntl
import socket
import struct
import sys

_GET_FLAGS, _GET_ADDRESS = (0xC0206911, 0xC0206921) if sys.platform == "darwin" else (0x8913, 0x8915)
_RUNNING = 0x40


def addresses() -> dict[str, str]:
    """The IPv4 address of each interface that has one, and has a link."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            request = struct.pack("256s", name.encode())
            with contextlib.suppress(OSError):
                if struct.unpack_from("H", fcntl.ioctl(probe, _GET_FLAGS, request), 16)[0] & _RUNNING:
                    found[name] = socket.inet_ntoa(fcntl.ioctl(probe, _GET_ADDRESS, request)[20:24])
    return found


def interface_with(address: str) -> str | None:
    return next((name for name, held in addresses().items() if held == address), None)


def outward_address() -> str:
    """On a host that runs Docker, the bridges come after the instance's own interface."""
    return addresses().get(outward_interface() or "", "127.0.0.1")


def outward_interface() -> str | None:
    return next((name for name, held in addresses().items() if not held.startswith(("127.", "169.254."))), None)
