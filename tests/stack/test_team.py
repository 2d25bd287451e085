"""A project from `stack init`, as a team uses it, with the real engine. The tests share one stack, and run in order."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import boto3
import pytest

from rankyard.runner.contract.storage.stores import S3Store
from tests.stack.calls import managed_statements
from tests.stack.projects import Project, inventory
from tests.support.rig import rankyard


def git(*arguments, cwd, umask=0o022):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=cwd, umask=umask, check=True, capture_output=True).stdout


def stack(*arguments, project, code=0, **options):
    done = rankyard("stack", *arguments, cwd=project.folder, timeout=900, **options)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


@pytest.fixture(scope="module")
def team(pulumi_cli, base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine") / "rankyard"
    assert rankyard("stack", "init", "--dir", folder).returncode == 0
    project = Project(folder, "dev")
    project.empty_account = inventory()
    (folder / "app").mkdir()
    (folder / "app/Dockerfile").write_text(f"FROM {base_image}\nCOPY note.txt /\n")
    (folder / "app/note.txt").write_text("first")
    pool = {"instanceType": "m6i.large", "image": {"context": "app"}, "shell": True}
    project.configure({"pools": {"cpu": pool}, "deleteData": True, "retention": {"blobs": "30d"}})
    project.first = json.loads(stack("up", "dev", "--yes", "--json", project=project).stdout)
    project.bucket, project.repository = project.first["bucket"], project.first["registry"].partition("/")[2]
    boto3.client("s3").put_object(Bucket=project.bucket, Key="runs/precious", Body=b"weights")
    return project


def assert_data_is_there(project):
    assert boto3.client("s3").get_object(Bucket=project.bucket, Key="runs/precious")["Body"].read() == b"weights"
    assert boto3.client("ecr").describe_images(repositoryName=project.repository)["imageDetails"]


def test_a_teammates_clone_in_another_path_and_with_another_umask_previews_empty(team, tmp_path):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add the stacks"]):
        git(*arguments, cwd=team.folder)
    committed = git("ls-files", cwd=team.folder).decode().split()
    assert {"requirements.txt", "stack.schema.json", "README.md"} <= set(committed) and ".venv" not in committed
    assert not [name for name in committed if sys.prefix.encode() in (team.folder / name).read_bytes()]
    git("clone", team.folder, "deep/their clone", cwd=tmp_path, umask=0o002)
    theirs = Project(tmp_path / "deep/their clone", "dev")
    (theirs.folder / ".venv").symlink_to(sys.prefix)
    done = stack("preview", "dev", project=theirs)
    assert done.stdout == "No changes.\n" and "costs about $37 a month" in done.stderr


def test_a_pool_with_a_shell_has_ecs_exec_and_a_policy_for_its_own_cluster(team):
    pool, batch = team.first["pools"]["cpu"], boto3.client("batch")
    (definition,) = batch.describe_job_definitions(jobDefinitionName=pool["jobDefinition"])["jobDefinitions"]
    assert definition["nodeProperties"]["nodeRangeProperties"][0]["container"]["enableExecuteCommand"] is True
    (environment,) = batch.describe_compute_environments()["computeEnvironments"]
    assert environment["ecsClusterArn"] in managed_statements(pool["shellPolicyArn"])[0]["Resource"]


def test_the_deployed_retention_runs_from_its_own_bundle_with_the_stacks_ages(team, tmp_path):
    s3, functions = boto3.client("s3"), boto3.client("lambda").list_functions()["Functions"]
    function = next(each for each in functions if "-retention" in each["FunctionName"])
    plan = json.loads(function["Environment"]["Variables"]["RANKYARD_RETENTION"])
    assert (plan["blobs"], plan["runs"]) == (30 * 86400, None)
    bucket = S3Store(f"s3://{team.bucket}", s3)
    code = next(name for name in bucket.list("stack/") if name.endswith(".zip"))
    zipfile.ZipFile(io.BytesIO(bucket.read(code))).extractall(tmp_path)
    bucket.write(blob := f"blobs/{'0' * 64}", b"")
    module, _, name = function["Handler"].rpartition(".")
    for age, is_kept in ((plan["blobs"], True), (-60, False)):
        variables = os.environ | {"RANKYARD_RETENTION": json.dumps(plan | {"blobs": age})}
        program = f"import {module} as it; assert it.__file__.startswith('{tmp_path}'); it.{name}({{}}, None)"
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=variables, check=True)
        assert bool(bucket.head(blob)) == is_kept
    assert_data_is_there(team)


def test_another_state_cannot_deploy_the_same_stack_into_the_account(team, tmp_path):
    folder = shutil.copytree(team.folder, tmp_path / "theirs", symlinks=True)
    before, elsewhere = inventory(), {"PULUMI_BACKEND_URL": f"file://{tmp_path}"}
    done = stack("up", "dev", "--yes", project=Project(folder, "dev"), code=1, env=elsewhere)
    assert "deployed from another Pulumi state" in done.stderr and inventory() == before


def test_refresh_names_what_drifted(team):
    boto3.client("logs").put_retention_policy(logGroupName=team.first["logGroup"], retentionInDays=1)
    checked = stack("refresh", "dev", "--check", "--json", project=team, code=1).stdout
    drifted = json.loads(stack("refresh", "dev", "--json", project=team).stdout)
    assert json.loads(checked) == drifted
    assert [(each["urn"].split("$")[-1], each["properties"]) for each in drifted] == [
        ("aws:cloudwatch/logGroup:LogGroup::rankyard-dev", ["retentionInDays"])
    ]


def test_another_bucket_is_refused_by_both_commands_although_the_deployed_configuration_deletes_data(team):
    team.configure({"deleteData": False, "storage": {"name": "another-bucket"}})
    refusal = f"storage.name is another-bucket, which would delete the bucket {team.bucket}"
    assert refusal in stack("up", "dev", "--yes", "--force", project=team, code=1).stderr
    with pytest.raises(AssertionError, match=refusal):
        team.pulumi("up", "--yes", "--skip-preview")
    assert_data_is_there(team)


def test_handing_the_bucket_and_the_repository_over_keeps_them(team):
    stores = {"storage": team.bucket, "registry": team.repository}
    team.configure({key: {"name": name, "existing": True} for key, name in stores.items()})
    team.pulumi("up", "--yes", "--skip-preview")
    said = stack("up", "dev", "--yes", project=team).stderr
    assert "kept Bucket" in said and "kept Repository" in said and "deleted Bucket" not in said
    assert_data_is_there(team)
    assert boto3.client("s3").get_public_access_block(Bucket=team.bucket)["PublicAccessBlockConfiguration"][
        "BlockPublicAcls"
    ]


def test_a_new_placement_group_replaces_the_queue_with_its_environment(team):
    team.configure({"pools.cpu.placementGroup": False})
    pool = json.loads(stack("up", "dev", "--yes", "--json", project=team).stdout)["pools"]["cpu"]
    assert {team.first["pools"]["cpu"][key] for key in ("queue", "computeEnvironment")}.isdisjoint(inventory())
    assert {pool["queue"], pool["computeEnvironment"]} <= inventory()


def test_a_renamed_stack_is_refused_until_it_names_its_first_name(team):
    team.pulumi("stack", "rename", "test")
    team.stack = "test"
    assert "Set renamedFrom: dev" in stack("preview", "test", project=team, code=1).stderr
    team.configure({"renamedFrom": "dev"})
    changes = json.loads(stack("preview", "test", "--json", project=team).stdout)
    moved = {each["urn"].split("::")[2].rpartition(":")[2] for each in changes if each["operation"] != "update"}
    assert moved == {"Parameter", "BucketObjectv2"}


def test_destroy_never_reaches_dockers_plugin_and_keeps_what_was_handed_over(team, tmp_path):
    plugin = tmp_path / "pulumi-resource-docker"
    plugin.write_text(f"#!/bin/sh\ntouch '{tmp_path}/reached'\nexit 1\n")
    plugin.chmod(0o755)
    stopped = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    stack("preview", team.stack, project=team, env=stopped, code=1)
    (tmp_path / "reached").unlink()  # So the stand-in is the plugin that Pulumi would start.
    stack("destroy", team.stack, "--yes", project=team, env=stopped)
    assert not (tmp_path / "reached").exists()
    assert inventory() - team.empty_account == {team.bucket, team.repository}
    assert_data_is_there(team)
