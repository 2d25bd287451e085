"""`rankyard serve`, as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from rankyard.runner.contract.system.ports import reserve_port
from tests.support.rig import rankyard, wait_until


@pytest.mark.slow
def test_it_listens_while_loading_serves_and_drains_on_sigterm(mlm_folder, tmp_path):
    absent = ["openpyxl", "pandas", "pyarrow", "sentence_transformers", "sklearn"]  # The serve extra has none of these.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    port = reserve_port()
    command = [Path(sys.executable).with_name("rankyard"), "serve", "--model", mlm_folder, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr.readline().startswith("Loading")
            assert httpx.get(f"http://127.0.0.1:{port}", timeout=60).status_code == 503
            assert server.stderr.readline().endswith(f"(mlm) at http://127.0.0.1:{port}\n")
            body = json.dumps({"inputs": "the [MASK]"}).encode()
            with socket.create_connection(("127.0.0.1", port), timeout=60) as caller:
                head = b"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                caller.sendall(head % len(body))
                assert b"100 Continue" in caller.recv(1000)
                server.send_signal(signal.SIGTERM)
                wait_until(lambda: refuses(port), what="a closed port")
                caller.sendall(body)
                assert b'"masks"' in caller.makefile("rb").read()
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("flag", ["--task", "--pooling"])
def test_a_bad_task_or_pooling_is_refused_before_the_model_is_looked_for(flag):
    done = rankyard("serve", "--model", "nobody/nothing", flag, "other")
    assert done.returncode == 1 and done.stderr.startswith(f"error: {flag} is ")


def test_a_port_in_use_gets_a_message(mlm_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = rankyard("serve", "--model", mlm_folder, "--port", port)
    message = f"error: Cannot listen on 127.0.0.1:{port}: Address already in use. Choose another --host or --port.\n"
    assert (done.returncode, done.stderr) == (1, message)
