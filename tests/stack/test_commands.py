"""rankyard stack, up to the point where it would create something."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest
import yaml

from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import Stack, init_project, list_stacks, project
from rankyard.runner.stack.failures import explain
from tests.stack.projects import Project, inventory
from tests.support.commands import rankyard_here
from tests.support.rig import ROOT, rankyard


@pytest.fixture(scope="module")
def dev(pulumi_cli, tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("with a space"), "dev")
    made.pulumi("stack", "init")
    return made


def refusal(*arguments, **options):
    done = rankyard("stack", *arguments, **options)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert done.stderr.count("error: ") == 1, done.stderr
    return done.stderr.partition("error: ")[2]


def test_the_templates_are_the_committed_program():
    template = ROOT / "runner" / "stack" / "template"
    copies = {
        "main.py.txt": "__main__.py",
        "Pulumi.dev.yaml": "Pulumi.dev.yaml",
        "Pulumi.prod.yaml": "Pulumi.prod.yaml",
    }
    for copy, original in copies.items():
        lines = (ROOT / original).read_text().splitlines()
        if any(line.startswith("encryptionsalt:") for line in lines):
            pytest.skip(f"{original} is in use by a stack of your own")
        assert (template / copy).read_text().splitlines() == lines, f"copy {original} to {template / copy}"


@pytest.mark.slow
def test_init_names_the_project_after_its_folder_and_overwrites_nothing(tmp_path):
    folder = tmp_path / "My ML"
    assert rankyard("stack", "init", "--dir", folder, "--region", "eu-west-1").returncode == 0
    assert yaml.safe_load((folder / "Pulumi.yaml").read_text())["name"] == "my-ml"
    config = yaml.safe_load((folder / "Pulumi.dev.yaml").read_text())["config"]
    assert (config["aws:region"], config["my-ml:defaultPool"]) == ("eu-west-1", "cpu")

    (folder / "__main__.py").write_text("mine")
    assert "pass --force" in refusal("init", cwd=folder)
    assert (folder / "__main__.py").read_text() == "mine"
    assert rankyard("stack", "init", "--force", cwd=folder).returncode == 0
    assert "build_environment" in (folder / "__main__.py").read_text()


@pytest.mark.parametrize("options", [{"name": "a: b"}, {"name": "aws"}, {"region": "virginia"}])
def test_init_refuses_what_would_not_deploy(tmp_path, options):
    with pytest.raises(RankyardError, match=r"--name|--region"):
        init_project(tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_the_project_is_the_nearest_one_else_the_clone(tmp_path, monkeypatch):
    (tmp_path / "infra" / "deep").mkdir(parents=True)
    (tmp_path / "infra" / "Pulumi.yaml").touch()
    monkeypatch.chdir(tmp_path / "infra" / "deep")
    assert project.find_project(None) == tmp_path / "infra"
    monkeypatch.chdir(tmp_path)
    assert project.find_project(None) == ROOT
    with pytest.raises(RankyardError, match="rankyard stack init"):
        project.find_project(tmp_path)


def test_dev_previews_as_committed_and_up_asks_first(dev):
    before = inventory()
    done = rankyard("stack", "up", "dev", cwd=dev.folder, input="n\n")
    assert done.returncode == 1 and "create  JobQueue rankyard-dev-gpu" in done.stderr, done.stderr
    assert done.stderr.endswith("Nothing was changed.\n") and inventory() == before


def test_prod_previews_as_committed_from_a_wheel_and_from_any_folder(pulumi_cli, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("components", "runner"):
        shutil.copytree(ROOT / name, source / name)
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")):
        shutil.copy(path, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), site, "zip")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}

    assert "There is no Pulumi.yaml" in refusal("preview", "prod", **options)  # So it does not see the clone.
    assert rankyard("stack", "init", "--dir", "infra", **options).returncode == 0
    done = rankyard("stack", "preview", "prod", "--dir", "infra", "--json", **options)
    assert done.returncode == 0, done.stderr
    created = " ".join(change["urn"] for change in json.loads(done.stdout))
    assert all(kind in created for kind in ("prod::infra::", "docker:index/image:Image", "aws:ecs/service:Service"))


def test_list_shows_stacks_that_are_only_configured(dev):
    assert [(stack.name, stack.resources) for stack in list_stacks(dev.folder)] == [("dev", 0), ("prod", 0)]
    assert rankyard("stack", "list", cwd=dev.folder).stdout.count("not deployed") == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dve", "Did you mean dev?"), ("prod", "is not deployed"), ("dev", "has no outputs"), ("-x", "name")],
)
def test_outputs_of_what_is_not_there(dev, name, expected):
    with pytest.raises(RankyardError, match=expected):
        Stack(name, dev.folder).outputs()


def test_neither_creating_nor_reading_a_stack_selects_it(dev):
    (dev.folder / "Pulumi.other.yaml").write_text("config: {aws:region: us-east-1}")
    other = Stack("other", dev.folder)
    other._select(create=True)  # As a preview would.
    with pytest.raises(RankyardError, match="has no outputs"):
        other.outputs()
    listed = json.loads(subprocess.check_output(["pulumi", "stack", "ls", "--json"], cwd=dev.folder))
    assert {each["name"]: each["current"] for each in listed}.items() >= {"dev": True, "other": False}.items()


def test_bad_configuration_is_one_message(pulumi_cli, tmp_path):
    faulty = Project(tmp_path, "faulty")
    shutil.copy(tmp_path / "Pulumi.dev.yaml", tmp_path / "Pulumi.faulty.yaml")
    faulty.configure({"pools.gpu.instanceType": "g4dn.5xlarge", "pools.cpu.maxNode": 1})
    heading, *problems = refusal("up", "faulty", "--yes", cwd=tmp_path).splitlines()
    assert heading == "The configuration has 2 problems:"
    assert [problem.partition("Did you mean ")[2][:4] for problem in problems] == ["maxN", "g4dn"]


def test_a_profile_comes_before_keys_in_the_environment_and_a_warning_is_marked(pulumi_cli, emulator, tmp_path):
    Project(tmp_path, "sandbox")
    (tmp_path / "keys").write_text("[sandbox]\naws_access_key_id=recorded-profile\naws_secret_access_key=x\n")
    (tmp_path / "Pulumi.sandbox.yaml").write_text("config: {aws:region: us-east-1}")
    keys = {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"), "AWS_ACCESS_KEY_ID": "recorded-environment"}
    done = rankyard("stack", "preview", "sandbox", "--profile=sandbox", cwd=tmp_path, env=keys)
    assert done.returncode == 0 and "warning: This stack has no pools" in done.stderr, done.stderr
    with urllib.request.urlopen(f"{emulator.url}/_emulator/calls") as reply:
        assert {call["key"] for call in json.load(reply)["calls"]} == {"recorded-profile"}


@pytest.mark.parametrize("profile", ["first", "second"])
def test_a_profile_may_assume_its_role_with_the_keys_in_the_environment(profile, pulumi_cli, emulator, tmp_path):
    Project(tmp_path, profile)
    role = "role_arn=arn:aws:iam::123456789012:role/deploy"
    (tmp_path / "config").write_text(
        f"[profile first]\n{role}\ncredential_source=Environment\n[profile second]\n{role}\nsource_profile=first\n"
    )
    (tmp_path / f"Pulumi.{profile}.yaml").write_text("config: {aws:region: us-east-1}")
    keys = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_ACCESS_KEY_ID": f"recorded-{profile}"}
    done = rankyard("stack", "preview", profile, f"--profile={profile}", cwd=tmp_path, env=keys)
    assert done.returncode == 0, done.stderr
    with urllib.request.urlopen(f"{emulator.url}/_emulator/calls") as reply:
        calls = [call for call in json.load(reply)["calls"] if call["key"] == f"recorded-{profile}"]
    assert calls and all("Action=AssumeRole&" in call["body"] for call in calls)


def test_a_missing_cli(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = rankyard_here("stack", "preview", "dev", "--dir", Project(tmp_path, "dev").folder)
    assert done.returncode == 1 and "error: The Pulumi CLI is not on PATH" in done.stderr


def test_a_missing_virtualenv(pulumi_cli, tmp_path):
    (Project(tmp_path, "dev").folder / ".venv").unlink()
    with pytest.raises(RankyardError, match=r"uses the virtualenv \.venv, but there is no such folder"):
        Stack("dev", tmp_path).preview()


def test_a_wrong_passphrase(dev):
    message = refusal("preview", "dev", cwd=dev.folder, env={"PULUMI_CONFIG_PASSPHRASE": "another"})
    assert message.startswith("The passphrase for stack dev is wrong.")


def test_a_lock_that_a_killed_deploy_left_and_the_way_out(dev):
    locks = Path(os.environ["PULUMI_BACKEND_URL"].removeprefix("file://"), ".pulumi/locks/organization/rankyard/dev")
    locks.mkdir(parents=True, exist_ok=True)
    holder = {"pid": 1234, "username": "someone", "hostname": "laptop", "timestamp": "2026-01-02T03:04:05Z"}
    (locks / "stale.json").write_text(json.dumps(holder))
    message = refusal("up", "dev", "--yes", cwd=dev.folder)
    assert "someone@laptop" in message and "`pulumi cancel --stack dev`" in message
    dev.pulumi("cancel", "--yes")
    assert not (locks / "stale.json").exists()


def test_expired_credentials(dev, expired_credentials):
    message = refusal("preview", "dev", cwd=dev.folder, env={"AWS_ENDPOINT_URL": expired_credentials})
    assert message.startswith("AWS does not accept your credentials; they may have expired.")


def test_an_unknown_failure_keeps_pulumis_own_words():
    errors = ["Vpc main: VpcLimitExceeded", "update failed"]
    assert explain("stdout: ...", errors, "dev", Path()) == "Vpc main: VpcLimitExceeded"
    assert explain("code: 255\n stderr: error: no such thing\n", [], "dev", Path()) == "Pulumi failed: no such thing"


@pytest.fixture
def expired_credentials():
    """The address of an AWS that answers every call as STS answers an expired session."""

    class Expired(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b"<ErrorResponse><Error><Code>ExpiredToken</Code></Error></ErrorResponse>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Expired) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_stack_may_be_named_with_its_project(dev):
    name = yaml.safe_load((dev.folder / "Pulumi.yaml").read_text())["name"]
    with pytest.raises(RankyardError, match="Stack dev has no outputs"):
        Stack(f"{name}/dev", dev.folder).outputs()
    with pytest.raises(RankyardError, match="other/dev is not one of the project"):
        Stack("other/dev", dev.folder).outputs()
