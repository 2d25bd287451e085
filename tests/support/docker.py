"""What Batch nodes need from Docker: an internal network, a registry and images.

A run has its own network and registry. They are named as it starts, made when a test first needs them and removed as it
ends. Images take minutes to build, so they are kept, under names that follow from their inputs.

Where OFFLINE_BASE_IMAGE is set, that image is the base, and the network and the registry are taken to be there already.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

from tests.emulator.names import label, network, registry
from tests.support.needs import require

# The emulator runs `ip` in each node's image.
_BASE_DOCKERFILE = """\
FROM {python}
RUN apt-get update && apt-get install -y --no-install-recommends iproute2 && rm -rf /var/lib/apt/lists/*
"""


class DockerFailed(Exception):
    """Its first line is short enough for the reason of a skip."""


def _docker(*arguments, stdin=""):
    done = subprocess.run(["docker", *arguments], input=stdin, capture_output=True, text=True)
    if done.returncode:
        last = [line for line in done.stderr.splitlines() if line and "--help'" not in line][-1:]
        raise DockerFailed(f"`docker {arguments[0]}` said: {''.join(last)}\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout.strip()


def _succeeds(*arguments):
    return shutil.which("docker") and subprocess.run(["docker", *arguments], capture_output=True).returncode == 0


@contextlib.contextmanager
def own_network():
    """Names a network and a registry in this process's variables, and removes them if they were made."""
    with contextlib.ExitStack() as stack:
        notes = stack.enter_context(tempfile.TemporaryDirectory(prefix="rankyard-test-"))
        os.environ["TEST_DOCKER_NOTES"] = notes
        if not os.environ.get("OFFLINE_BASE_IMAGE"):
            # Bound but not listening, the port is given to nobody else, yet the registry can still take it.
            port = stack.enter_context(socket.socket())
            port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            port.bind(("127.0.0.1", 0))
            os.environ["EMULATOR_REGISTRY"] = f"127.0.0.1:{port.getsockname()[1]}"
            os.environ["EMULATOR_NETWORK"] = f"rankyard-test-{uuid.uuid4().hex[:8]}"
            stack.callback(lambda: os.listdir(notes) and _tear_down())
        yield


def pytest_configure(config):
    """Runs before xdist starts its workers, which inherit the variables, as their emulators do."""
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(own_network())


def _once(step, *arguments):
    """The first worker to ask takes the step, and the others get its result or its failure."""
    note = Path(os.environ["TEST_DOCKER_NOTES"], step.__name__)
    # Other checkouts share the lock, so that none builds an image again while this one starts to use it.
    with open(Path(tempfile.gettempdir(), f"rankyard-test-{os.getuid()}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not note.exists():
            note.write_text(json.dumps({"failure": f"{step.__name__} did not finish in an earlier test"}))
            try:
                note.write_text(json.dumps({"result": step(*arguments)}))
            except DockerFailed as failure:
                note.write_text(json.dumps({"failure": str(failure)}))
        outcome = json.loads(note.read_text())
    if "failure" in outcome:
        raise DockerFailed(outcome["failure"])
    return outcome["result"]


def _image(repository, inputs, *arguments, stdin=""):
    name = f"{repository}:{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    if not _succeeds("image", "inspect", name):
        _docker("build", "--force-rm", "--network=host", "--platform=linux/amd64", "-t", name, *arguments, stdin=stdin)
    return name


def _build_cpu_image(file, base):
    inputs = _docker("image", "inspect", "--format={{.Id}}", base) + file.read_text()
    return _image("rankyard-test-cpu", inputs, f"--build-arg=BASE_IMAGE={base}", "-f", file, file.parent)


def _make_network(base):
    _docker("network", "create", "--internal", network())
    gateway = _docker("network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", network())
    try:
        with socket.create_server((gateway, 0)) as server:
            call = f"import socket; socket.create_connection({server.getsockname()}, 10)"
            _docker("run", "--rm", f"--label={label()}", f"--network={network()}", base, "python3", "-c", call)
    except (OSError, DockerFailed) as error:
        raise DockerFailed(
            f"containers cannot reach this machine at {gateway} (a firewall, Docker Desktop or rootless Docker can be "
            f"the cause): {error}"
        ) from None


def _start_registry():
    image = os.environ.get("TEST_REGISTRY_IMAGE") or "registry:2"
    settings = f"--env=REGISTRY_HTTP_ADDR={registry()}", "--env=REGISTRY_STORAGE_DELETE_ENABLED=true"
    place = f"--label={label()}", f"--name={network()}-registry", "--network=host"
    _docker("run", "--detach", *place, *settings, image)
    for _ in range(300):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{registry()}/v2/", timeout=5):
            return
        time.sleep(0.1)
    raise DockerFailed(f"{image} does not answer as a registry at {registry()}")


def _set_up():
    dockerfile = _BASE_DOCKERFILE.format(python=os.environ.get("TEST_PYTHON_IMAGE") or "python:3.12-slim-bookworm")
    base = _image("rankyard-test-base", dockerfile, "-", stdin=dockerfile)
    _make_network(base)
    _start_registry()
    return base


def _tear_down():
    """Also removes the nodes of an emulator that was killed, and the local names of what was pushed or pulled."""
    if containers := _docker("ps", "--all", "--quiet", f"--filter=label={label()}").split():
        _succeeds("rm", "--force", "--volumes", *containers)
    _succeeds("network", "rm", network())
    for listing in ("--format={{.Repository}}:{{.Tag}}", "--format={{.Repository}}@{{.Digest}}"):
        names = _docker("image", "ls", "--digests", listing).split()
        if ours := {name for name in names if name.startswith(f"{registry()}/") and "<none>" not in name}:
            _succeeds("image", "rm", "--no-prune", *ours)  # Another checkout may be building on the layers.


def is_running():
    return _succeeds("info")


def set_up():
    """Ready the network and the registry, and return the base image."""
    return os.environ.get("OFFLINE_BASE_IMAGE") or _once(_set_up)


def prepare():
    """As `set_up`, but skips the test if that cannot be done."""
    require("Docker", is_running(), "start an engine that this user may use")
    try:
        return set_up()
    except DockerFailed as failure:
        problem = str(failure).splitlines()[0]
    require("Docker", False, f"its set-up (see CONTRIBUTING.md) failed, as {problem}")


def build_cpu_image(dockerfile, base):
    return _once(_build_cpu_image, dockerfile, base)
