"""A job's requirements, installed by the real pip over a small Python environment that stands for an image."""

import base64
import contextlib
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import venv
from dataclasses import replace
from pathlib import Path

import pip as real_pip
import pytest

from rankyard.runner.contract.job.spec import Blob, Spec
from rankyard.runner.contract.run.layout import PACKAGES
from rankyard.runner.contract.storage.files import sha256_of
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.contract.system.threads import in_background
from rankyard.runner.errors import RankyardError
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.staging import pip
from rankyard.runner.node.staging.packages import Packages
from tests.support.wheels import editable_project, wheel

LAUNCH = "import subprocess, sys\ndef main(): subprocess.run([sys.executable, *sys.argv[1:]], check=True)\n"
PASSWORD = "s3cret-pa55"
ARCHIVE = ".rankyard/packages.tar.gz"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """It has pip, a torch, a launcher, and parts of a namespace package."""
    folder = tmp_path_factory.mktemp("an image")
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    for path in Path(real_pip.__file__).parents[1].glob("pip*"):
        (site / path.name).symlink_to(path)
    wheels = [
        wheel(folder, "torch", "2.0+cpu"),
        wheel(folder, "old", "1.0"),
        wheel(folder, "launcher", files={"launcher.py": LAUNCH}, scripts={"launch": "launcher:main"}),
        wheel(folder, "space_a", files={"space/a.py": "", "a.pth": "import sys; sys.from_image = True"}),
    ]
    subprocess.run(
        [folder / "bin/python", "-m", "pip", "--isolated", "install", "-q", "--no-index", *wheels], check=True
    )
    return folder


class Cluster:
    """Nodes as on a stack, each with its own copy of the source."""

    def __init__(self, folder, image):
        self.folder, self.source, self.wheels = folder, folder / "source", folder / "source/wheels"
        self.wheels.mkdir(parents=True)
        self.variables = {"PATH": f"{image}/bin:/usr/bin:/bin", "PIP_CONFIG_FILE": os.devnull, "PIP_RETRIES": "0"}
        self.secrets, self.cache, self.elastic_node = {}, "s3://bucket/prepared", None

    def require(self, text, index="--no-index\n--find-links wheels\n"):
        (self.source / "requirements.txt").write_text(index + text)

    def node(self, run):
        scratch = self.elastic_node or Path(tempfile.mkdtemp(dir=self.folder, prefix="a node "))
        shutil.copytree(self.source, scratch / "source", dirs_exist_ok=True)
        spec = Spec(
            *(run, ["p"], 2, 1, str(self.folder / run), ""),
            source=Blob("", ""),
            requirements="requirements.txt",
            prepared_store=self.cache,
            environment=self.variables,
            min_nodes=1 if self.elastic_node else None,
            secrets=dict.fromkeys(self.secrets, "ssm:/token"),
        )
        return Packages(spec, scratch, scratch / "source", self.secrets, Log())

    def resolve(self, run="run"):
        return self.node(run).resolve(FolderStore(self.folder / run))

    def output_on_another_node(self, resolution, *command):
        for main_node in self.folder.glob("a node *"):
            shutil.rmtree(main_node)
        (node := self.node("run")).copy(resolution, FolderStore(self.folder / "run"))
        return subprocess.check_output(command, env=node.activate(), cwd="/", text=True).split()


@pytest.fixture
def cluster(tmp_path, image, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    before = sorted(path for path in image.rglob("*") if "__pycache__" not in path.parts)
    yield Cluster(tmp_path, image)
    assert sorted(path for path in image.rglob("*") if "__pycache__" not in path.parts) == before


def test_what_real_files_hold_works_on_every_node(cluster, image):
    tool = {"tool.py": "import old, torch\ndef main(): print(old.VERSION, torch.VERSION)"}
    wheel(cluster.wheels, "tool", requires=["torch", "old>=2"], files=tool, scripts={"tool": "tool:main"})
    for name, version in (("old", "2.0"), ("old", "3.0"), ("torch", "3.0"), ("launcher", "2.0")):
        wheel(cluster.wheels, name, version)
    wheel(cluster.source / "more", "space_b", files={"space/b.py": "", "b.pth": "import sys; sys.from_job = True"})
    editable_project(cluster.source / "own")
    (cluster.source / "more/base.txt").write_text("-c pins.txt\n./more/space_b-1.0-py3-none-any.whl\nlauncher\n")
    (cluster.source / "more/pins.txt").write_text("old<3\n")
    cluster.require('tool  # why\n-r more/base.txt\n-e ./own\nabsent; sys_platform == "win32"\n')
    (settings := cluster.folder / "pip.conf").write_text(f"[install]\ntarget = {image}\n")
    cluster.variables |= {"PIP_CONFIG_FILE": str(settings), "PIP_PREFIX": str(image), "PIP_USER": "1"}

    resolution = cluster.resolve()

    assert resolution.installed == {"tool": "1.0", "old": "2.0", "space_b": "1.0", "own": "1.0"}
    assert cluster.output_on_another_node(resolution, "tool") == ["2.0", "2.0+cpu"]
    program = "import sys, space.a, space.b, own, built, old; print(sys.from_image, sys.from_job, old.VERSION)"
    assert cluster.output_on_another_node(resolution, "launch", "-c", program) == ["True", "True", "2.0"]


@pytest.fixture
def publish(cluster, tmp_path):
    """The index gains a version that nothing in the file or the source shows."""
    index = tmp_path / "index"

    def add(version):
        wheel(index / "lib", "lib", version)
        (index / "lib/index.html").write_text("".join(f'<a href="{p.name}">x</a>' for p in index.glob("lib/*.whl")))

    add("1.0")
    cluster.require("lib", f"--index-url {index.as_uri()}\n")
    return add


def test_on_this_machine_retries_and_later_runs_agree_until_something_changes(cluster, publish, tmp_path):
    cluster.cache = str(tmp_path / "cache")
    first = cluster.resolve("first")
    publish("2.0")
    assert cluster.resolve("second") == first and first.installed == {"lib": "1.0"}
    assert json.loads((tmp_path / "second" / PACKAGES).read_text())["installed"] == {"lib": "1.0"}

    (tmp_path / f"cache/packages/{first.sha256}.tar.gz").write_bytes(b"cut short")
    assert cluster.resolve("third").installed == {"lib": "2.0"}
    assert cluster.resolve("first").installed == {"lib": "1.0"}  # A retry keeps to its own run's versions.


def test_on_a_stack_nothing_that_a_job_may_write_says_what_is_executed(cluster, publish, tmp_path):
    first, run = cluster.resolve(), FolderStore(tmp_path / "run")
    publish("2.0")
    (tmp_path / "lib.py").write_text("VERSION = 'other'")
    with tarfile.open(run.folder / ARCHIVE, "w:gz") as archive:
        archive.add(tmp_path / "lib.py", "source/lib.py")
    with pytest.raises(RankyardError, match="gone or damaged"):
        cluster.node("run").copy(first, run)

    pins = [*first.pins, f"lib @ {wheel(tmp_path, 'lib', '9.0').as_uri()}", "--index-url=file:///other"]
    run.write(PACKAGES, replace(first, sha256=sha256_of(run.folder / ARCHIVE), pins=pins).to_json())
    retry = cluster.resolve()
    assert cluster.output_on_another_node(retry, "python", "-c", "import lib; print(lib.VERSION)") == ["1.0"]
    assert not list(tmp_path.glob("a node */source/lib.py"))


def test_a_node_of_an_elastic_run_keeps_what_it_was_given(cluster, publish, tmp_path):
    first = cluster.resolve()
    cluster.elastic_node = tmp_path / "kept"
    cluster.node("run").copy(first, FolderStore(tmp_path / "run"))
    shutil.rmtree(tmp_path / "index")
    assert cluster.resolve() == first  # Now it is the main node.


def test_a_rebuilt_wheel_is_installed_again_and_its_hash_is_checked(cluster):
    def digest_of_a_new_wheel(text):
        return hashlib.sha256(wheel(cluster.wheels, "lib", files={"lib.py": text}).read_bytes()).hexdigest()

    digest = digest_of_a_new_wheel("a")
    cluster.require(f"lib==1.0 \\\n  --hash=sha256:{digest}\n")
    assert cluster.resolve("first").installed == {"lib": "1.0"}
    cluster.cache = str(cluster.folder / "cache")
    assert cluster.resolve("first").installed == {"lib": "1.0"}  # A retry, whose pins have no hashes.
    digest_of_a_new_wheel("b")
    with pytest.raises(RankyardError, match="DO NOT MATCH THE HASHES"):
        cluster.resolve("second")


def test_torch_is_replaced_only_when_the_file_rules_it_out(cluster, capfd):
    wheel(cluster.wheels, "torch", "3.0")
    wheel(cluster.wheels, "vision", requires=["torch==3.0"])
    cluster.require("vision\ntorch>=2")
    with pytest.raises(RankyardError, match=r"(?s)vision 1.0 depends on torch==3.0.*torch 2.0\+cpu is kept"):
        cluster.resolve()
    cluster.require("vision\ntorch==3.0")
    assert cluster.resolve().installed == {"torch": "3.0", "vision": "1.0"}
    assert "torch 3.0 (in place of 2.0+cpu)" in capfd.readouterr().out


def test_an_environment_with_no_pip(cluster, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    cluster.variables["PATH"] = f"{tmp_path}/bare/bin"
    wheel(cluster.wheels, "lib")
    cluster.require("lib")
    assert cluster.resolve().installed == {"lib": "1.0"} and not list((tmp_path / "bare").rglob("pip*"))


@contextlib.contextmanager
def private_index(folder, failures):
    """It wants a password, and first answers with each status in `failures`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if failures:
                self.send_error(failures.pop())
            elif self.headers["Authorization"] != "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
                self.send_error(403)
            else:
                super().do_GET()

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), lambda *given: Handler(*given, directory=folder)) as server:
        in_background(server.serve_forever)
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_index_that_was_down_is_tried_again_and_its_password_is_kept_nowhere(cluster, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(pip, "PAUSES", (0,))
    wheel(tmp_path / "index/lib", "lib")
    direct = wheel(tmp_path / "index", "direct").name
    cluster.secrets = {"TOKEN": PASSWORD}
    with private_index(tmp_path / "index", failures := [502]) as host:
        address = f"http://me:${{TOKEN}}@{host}"
        cluster.require(f"lib\ndirect @ {address}/{direct}?token=${{TOKEN}}", f"--index-url {address}\n")
        resolution = cluster.resolve()
        assert resolution.installed == {"lib": "1.0", "direct": "1.0"} and not failures
        assert "Trying again" in capfd.readouterr().out

        cluster.require(f"http://me:{PASSWORD}@{host}/absent-1-py3-none-any.whl?key={PASSWORD}")
        with pytest.raises(RankyardError, match="404") as refusal:
            cluster.resolve()

    said = capfd.readouterr().out
    assert "Trying again" not in said and PASSWORD not in said + str(refusal.value) + str(resolution)
    with tarfile.open(tmp_path / "run" / ARCHIVE) as archive:
        assert not any(PASSWORD.encode() in archive.extractfile(each).read() for each in archive if each.isfile())
