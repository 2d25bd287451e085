"""What `stack init` writes can be installed elsewhere, and `--update` renews it without losing an edit."""

import functools
import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import init_project, scaffold, update_project
from rankyard.runner.stack.project import require_environment

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A new project. Its schema, which takes a process and seconds to make, then serves for the others too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scaffold, "stack_schema", functools.cache(scaffold.stack_schema))
        init_project(folder := tmp_path_factory.mktemp("infra"), name="team")
        yield folder


@pytest.fixture
def project(written, tmp_path):
    return shutil.copytree(written, tmp_path / "infra", symlinks=True)


@pytest.mark.slow
def test_the_wheel_installs_and_holds_what_a_deploy_needs(project, tmp_path):
    (wheel,) = (project / "vendor").iterdir()
    assert f"./vendor/{wheel.name}[infra]" in (project / "requirements.txt").read_text().splitlines()
    install = ["pip", "install", "--quiet", "--no-index", "--no-deps", f"--target={tmp_path}/site", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True)
    tracked = subprocess.check_output(["git", "ls-files", "components", "runner"], cwd=ROOT, text=True).splitlines()
    assert not [name for name in tracked if not (tmp_path / "site/rankyard" / name).is_file()]
    assert (tmp_path / "site/bin/rankyard").is_file()


def test_the_schema_takes_both_stacks_and_finds_a_misspelt_key(project):
    schema = json.loads((project / "stack.schema.json").read_text())
    for name in ("dev", "prod"):
        jsonschema.validate(yaml.safe_load((project / f"Pulumi.{name}.yaml").read_text()), schema)
    with pytest.raises(jsonschema.ValidationError, match="instanceTyp"):
        jsonschema.validate({"config": {"team:pools": {"a": {"instanceType": "m6i.large", "instanceTyp": 1}}}}, schema)


def test_the_project_cites_no_page_that_a_wheel_lacks_and_its_readmes_keys_are_valid(project):
    assert not [path for path in project.glob("*.*") if path.is_file() and re.search(r"docs/\w+\.md", path.read_text())]
    keys = yaml.safe_load((project / "README.md").read_text().partition("```yaml\n")[2].partition("```")[0])
    schema = json.loads((project / "stack.schema.json").read_text())
    assert keys.keys() <= schema["properties"]["config"]["properties"].keys()
    jsonschema.validate({"config": keys}, schema)


def test_an_update_changes_nothing_that_is_current(project):
    def contents():
        files = [*project.glob("*.*"), *project.glob("vendor/*")]
        return {path: path.read_bytes() for path in files if path.is_file()}

    before = contents()
    update_project(project)
    assert contents() == before


def test_an_update_keeps_the_users_program_stacks_and_requirements(project):
    edits = {"__main__.py": "print('mine')\n", "Pulumi.dev.yaml": "# mine\n", "requirements.txt": "boto3[crt]\n"}
    for name, line in edits.items():
        (project / name).write_text((project / name).read_text() + line)
    update_project(project)
    assert all((project / name).read_text().count(line) == 1 for name, line in edits.items())
    assert "mine" not in (project / "__main__.py.new").read_text()


@pytest.mark.parametrize("is_link", [False, True])
def test_a_requirements_file_of_the_users_is_never_edited(written, tmp_path, is_link):
    folder, theirs = tmp_path / "code", b"pydantic>=2\r\nboto3==1.40.0\npulumi\n# rankyard runs this\ntorch"
    folder.mkdir()
    (original := tmp_path / "shared.txt" if is_link else folder / "requirements.txt").write_bytes(theirs)
    if is_link:
        (folder / "requirements.txt").symlink_to(original)
    init_project(folder, name="team", force=True)
    update_project(folder)
    assert (folder / "requirements.txt").read_bytes() == original.read_bytes() == theirs
    assert (folder / "stack-requirements.txt").read_bytes() == (written / "requirements.txt").read_bytes()
    assert "-r stack-requirements.txt" in (folder / "README.md").read_text()
    # In a teammate's clone, Pulumi would install the wrong file.
    with pytest.raises(RankyardError, match=r"venv missing && missing/bin/pip install -r stack-requirements\.txt"):
        require_environment(folder, "missing", print)


def test_with_no_place_for_the_requirements_nothing_is_written(written, tmp_path):
    for name in ("requirements.txt", "stack-requirements.txt"):
        (tmp_path / name).write_text("boto3\n")
    with pytest.raises(RankyardError, match="Rename the second"):
        init_project(tmp_path, name="team", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["boto3\n"] * 2


def test_an_update_renews_only_the_lines_that_an_earlier_release_wrote(project):
    file = project / "requirements.txt"
    pins = [f"{name}==1.0" for name in ("pulumi", "pulumi-aws", "pulumi-docker", "pydantic", "boto3")]
    todays, earlier = file.read_bytes(), "\r\n".join(["rankyard[infra] @ git+https://example.com/r@0123abc", *pins, ""])
    file.write_bytes(b"--prefer-binary\r\n" + earlier.encode() + b"pydantic[email]\r\n")
    update_project(project)
    assert file.read_bytes() == b"--prefer-binary\r\n" + todays + b"pydantic[email]\r\n"


def test_an_update_leaves_a_pulumi_yaml_of_the_users(project):
    (settings := project / "Pulumi.yaml").write_text(
        theirs := "name: team\nruntime:\n  name: python\n  options:\n    virtualenv: /opt/company/venv\n"
    )
    update_project(project)
    assert settings.read_text() == theirs


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_an_update_replaces_an_earlier_releases_program_and_its_absolute_path(project, release):
    todays = (project / "__main__.py").read_bytes()
    (project / "__main__.py").write_bytes((ROOT / f"tests/promises/{release}/main.py.txt").read_bytes())
    settings = project / "Pulumi.yaml"
    settings.write_text(settings.read_text().replace(".venv", "/home/someone/venv"))
    update_project(project)
    assert (project / "__main__.py").read_bytes() == todays and "virtualenv: .venv" in settings.read_text()


def test_a_later_release_can_tell_that_todays_program_is_unedited():
    assert hashlib.sha256((scaffold._TEMPLATE / "main.py.txt").read_bytes()).hexdigest() in scaffold._RELEASED_PROGRAMS
