"""A reserved port is still free when its listener starts."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rankyard.runner.contract.system import ports
from rankyard.runner.errors import RankyardError


def test_it_is_not_one_that_the_kernel_gives_to_any_other_socket():
    setting = Path("/proc/sys/net/ipv4/ip_local_port_range")
    first = int(setting.read_text().split()[0]) if setting.exists() else 49152
    assert max(ports.reserve_port() for _ in range(20)) < first


def test_a_plain_listener_can_take_it_and_another_run_cannot():
    port = ports.reserve_port()
    other = f"from {ports.__package__} import ports; ports._PORTS = [{port}]; ports.reserve_port()"
    assert (
        "is free on this machine"
        in subprocess.run([sys.executable, "-c", other], capture_output=True, text=True).stderr
    )
    with socket.socket() as listener:
        listener.bind(("", port))
        listener.listen()


def test_a_port_that_another_program_listens_on_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr(ports, "_PORTS", [listener.getsockname()[1]])
        with pytest.raises(RankyardError, match="No port from"):
            ports.reserve_port()
