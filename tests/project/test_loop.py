"""A new user's way from an empty folder to a second run on Batch."""

import json
import subprocess
import uuid

import boto3
import pytest

from rankyard.runner.images.settings import Project
from tests.images.leftovers import remove_images
from tests.support.account import make_stack
from tests.support.rig import rankyard
from tests.support.wheels import wheel


@pytest.mark.timeout(1200)
def test_from_an_empty_folder_to_an_edit_on_batch(tmp_path, cpu_image, emulator, request):
    stack = make_stack()
    request.addfinalizer(lambda: remove_images(stack.registry, Project.open(tmp_path).local_repository))

    def succeed(*arguments):
        done = rankyard(*arguments, cwd=tmp_path, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    # This base already has torch, which saves minutes.
    succeed("init", "--base-image", cpu_image)
    assert "Trained on 2 ranks." in succeed("run")

    said = succeed("run", "-b", "docker")
    assert "Building" in said and "Trained on 2 ranks." in said
    assert ":v1" in succeed("build", "-i", "--network", "host")
    pushed = json.loads(rankyard("push", "--stack", "dev", "--json", cwd=tmp_path).stdout)["image"]
    assert pushed.startswith(f"{stack.registry}@sha256:")

    first = succeed("run", "--stack", "dev", "--output", "runs/first")
    program = tmp_path / "train.py"
    program.write_text(program.read_text().replace("Trained on", "The edit ran on"))
    second = succeed("run", "--stack", "dev", "--output", "runs/second")

    assert "Trained on 2 ranks." in first and "The edit ran on 2 ranks." in second
    assert "Building" not in first + second and "Pushing" not in first + second
    for name in ("first", "second"):
        assert json.loads((tmp_path / "runs" / name / "run.json").read_text())["digests"]["image"] == pushed
    definitions = boto3.client("batch").describe_job_definitions()["jobDefinitions"]
    assert sum("-image-" in definition["jobDefinitionName"] for definition in definitions) == 1
    left = ["docker", "ps", "--all", "--quiet", f"--filter=volume={tmp_path}"]
    assert subprocess.run(left, capture_output=True, text=True).stdout == ""


def test_requirements_that_are_added_after_init_are_installed(tmp_path, cpu_image, request):
    (base := tmp_path / "base").mkdir()
    wheel(base, "later")
    (base / "Dockerfile").write_text(f"FROM {cpu_image}\nCOPY *.whl /later/\n")
    name = f"rankyard-test-later:{uuid.uuid4().hex}"
    subprocess.run(["docker", "build", "--quiet", "--tag", name, base], check=True)
    (folder := tmp_path / "project").mkdir()
    request.addfinalizer(lambda: remove_images(Project.open(folder).local_repository, "rankyard-test-later"))
    assert rankyard("init", "--base-image", name, cwd=folder).returncode == 0
    (folder / "train.py").write_text("import later; print('imported', later.VERSION)")

    (folder / "requirements.txt").write_text("-i https://me:s3cret@example.com/simple\n")
    assert "would copy it into the image" in rankyard("build", cwd=folder).stderr
    (folder / "requirements.txt").write_text("--no-index --find-links /later\nlater\n")
    done = rankyard("run", "-b", "docker", "--nodes", "1", cwd=folder, timeout=900)
    assert "imported 1.0" in done.stdout and "Nothing installs" not in done.stderr, done.stdout + done.stderr
