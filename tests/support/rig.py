"""An emulated AWS account for each test module, and the tools that some tests need beside it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from rankyard.runner.contract.system.ports import reserve_port
from tests.support import docker
from tests.support.needs import require

ROOT = Path(__file__).parents[2]
INPUTS = ROOT / "tests/inputs"


def leave_aws():
    """From here on, neither this process nor its children have the user's credentials, profiles or endpoints."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "RANKYARD_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_REGION="us-east-1",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",  # Nothing listens there, until an emulator's address replaces it.
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
    )


def wait_until(condition, seconds=60, what="the condition"):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} was not seen within {seconds} s"
        time.sleep(0.1)
    return value


def rankyard(*arguments, cwd=None, env=None, timeout=300, input=""):
    """Run the installed command, as a user would."""
    command = [str(Path(sys.executable).with_name("rankyard")), *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, cwd=cwd, env=environment, input=input, capture_output=True, text=True, timeout=timeout
    )


class Emulator:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def answers(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/_emulator/calls"):
            return True
        return False

    def lambda_errors(self):
        with urllib.request.urlopen(f"{self.url}/_emulator/lambda-errors") as reply:
            return json.load(reply)["errors"]

    def set_faults(self, **faults):
        urllib.request.urlopen(f"{self.url}/_emulator/faults", json.dumps(faults).encode()).close()

    def end_jobs(self):
        """Kills every job and waits for it, as a queued one would hold up those of the next test."""
        urllib.request.urlopen(f"{self.url}/_emulator/end-jobs", b"").close()

    @contextlib.contextmanager
    def account(self):
        """An empty account at $AWS_ENDPOINT_URL. Its jobs are killed, and all else forgotten, as this ends."""
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("AWS_ENDPOINT_URL", self.url)
                yield self
        finally:
            urllib.request.urlopen(f"{self.url}/_emulator/reset", b"").close()


@contextlib.contextmanager
def started_emulator():
    emulator = Emulator(reserve_port())
    process = subprocess.Popen([sys.executable, "-m", "tests.emulator", str(emulator.port)], cwd=ROOT)
    try:
        wait_until(emulator.answers, 120, "the emulator")
        yield emulator
    finally:
        process.terminate()
        process.wait(60)


@contextlib.contextmanager
def running_emulator():
    with started_emulator() as emulator, emulator.account():
        yield emulator


@pytest.fixture(scope="session")
def emulator_process():
    """One for each worker, as it takes seconds to start."""
    with started_emulator() as emulator:
        yield emulator


@pytest.fixture(scope="module")
def emulator(emulator_process):
    """An empty account at $AWS_ENDPOINT_URL. It needs Docker only to run jobs."""
    with emulator_process.account():
        yield emulator_process


@pytest.fixture(scope="session")
def base_image():
    """A Debian image with Python and pip. A test that starts nodes or pushes images must ask for it, or cpu_image."""
    return docker.prepare()


@pytest.fixture(scope="session")
def cpu_image(base_image):
    """The default image of a CPU pool, built from the product's own Dockerfile."""
    return docker.build_cpu_image(ROOT / "components" / "dockerfiles" / "cpu.Dockerfile", base_image)


def pulumi_variables(state):
    variables = {
        "PULUMI_BACKEND_URL": f"file://{state}",
        "PULUMI_CONFIG_PASSPHRASE": "testing",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }
    if "OFFLINE_HOME" in os.environ and "OFFLINE_PLUGIN" not in os.environ:  # Or the wrapper would wrap itself.
        variables["OFFLINE_PLUGIN"] = shutil.which("pulumi-resource-aws")
        variables["PATH"] = os.pathsep.join([str(ROOT / "tests/support/plugins"), os.environ["PATH"]])
    return variables


@pytest.fixture(scope="module")
def pulumi_cli(emulator, tmp_path_factory):
    """The Pulumi CLI, with a state folder of its own and the module's emulator."""
    require("Pulumi", shutil.which("pulumi"), "put its CLI on PATH")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in pulumi_variables(tmp_path_factory.mktemp("state")).items():
            patch.setenv(name, value)
        yield
