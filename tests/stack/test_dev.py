"""The dev stack's life on the emulator, through the Pulumi CLI. The tests share one stack, and run in order."""

import base64
import json

import boto3
import pytest

from tests.stack.projects import Project, built_on, inventory
from tests.support.rig import rankyard, wait_until

PROGRAM = """
import os, pathlib, sys, time
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"], "sees", os.environ["GREETING"], flush=True)
pathlib.Path(os.environ["RANKYARD_RUN_DIR"], "model.txt").write_text("weights")
time.sleep(int(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def dev(pulumi_cli, base_image, cpu_image, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("dev"), "dev")
    project.empty_account = inventory()
    project.configure(
        {
            "pools.cpu.image": built_on(base_image),
            "pools.cpu.environment": {"GREETING": "hello", "EMPTY": ""},
            "pools.gpu.image": built_on(cpu_image),
            "pools.gpu.sharedFolder": True,
        }
    )
    project.pulumi("stack", "init")
    project.log = project.pulumi("up", "--yes", "--skip-preview", "--diff")
    return project


@pytest.fixture
def submit(dev, tmp_path):
    def run(seconds, nodes, *flags):
        (tmp_path / "p.py").write_text(PROGRAM)
        (tmp_path / "train.yaml").write_text(f"command: [python3, p.py, '{seconds}']\nnodes: {nodes}\n")
        done = rankyard("run", "-f", "train.yaml", "--stack", "dev", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    return run


def environment(pool):
    found = boto3.client("batch").describe_compute_environments(computeEnvironments=[pool["computeEnvironment"]])
    return found["computeEnvironments"][0]


def running_jobs(pool):
    return boto3.client("batch").list_jobs(jobQueue=pool["queue"], jobStatus="RUNNING")["jobSummaryList"]


def test_up_builds_and_pushes_each_pools_image(dev):
    outputs = dev.outputs()
    pushed = boto3.client("ecr").describe_images(repositoryName=outputs["registry"].partition("/")[2])["imageDetails"]
    assert {f"{outputs['registry']}@{image['imageDigest']}" for image in pushed} == {
        pool["image"] for pool in outputs["pools"].values()
    }


def test_the_registry_token_is_in_neither_state_nor_output(dev):
    token = boto3.client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
    password = base64.b64decode(token).decode().partition(":")[2]
    for text in (dev.log, dev.pulumi("stack", "export"), dev.pulumi("stack", "output", "--show-secrets")):
        assert password not in text and token not in text


def test_a_second_preview_is_empty_also_after_batch_has_scaled_and_a_refresh(dev):
    dev.pulumi("preview", "--expect-no-changes")
    name = dev.outputs()["pools"]["cpu"]["computeEnvironment"]
    boto3.client("batch").update_compute_environment(computeEnvironment=name, computeResources={"desiredvCpus": 4})
    dev.pulumi("refresh", "--yes", "--skip-preview")
    dev.pulumi("preview", "--expect-no-changes")


def test_a_job_runs_on_two_nodes_given_only_the_stacks_name(submit):
    done = submit(0, 2)
    assert all(f"rank {rank} of 2 sees hello" in done.stdout + done.stderr for rank in (0, 1))


def test_a_pool_change_during_a_run_is_stopped_or_given_grace(dev, submit):
    run, pool = submit(3600, 1, "--detach").stdout.strip(), dev.outputs()["pools"]["cpu"]
    wait_until(lambda: running_jobs(pool), 120, "the job")
    before = environment(pool)
    dev.configure({"pools.cpu.rootVolumeGiB": 300, "pools.cpu.instanceType": "m6i.xlarge"})

    for command in ("up", "destroy"):
        stopped = rankyard("stack", command, "dev", "--yes", cwd=dev.folder)
        assert stopped.returncode == 1 and f"{run} (RUNNING" in stopped.stderr, stopped.stderr
    assert environment(pool) == before

    dev.pulumi("up", "--yes", "--skip-preview")
    after = environment(pool)  # Under the same name, so it was not replaced.
    assert after["updatePolicy"] == {"terminateJobsOnUpdate": False, "jobExecutionTimeoutMinutes": 360}
    assert after["computeResources"]["instanceTypes"] == ["m6i.xlarge"]
    template = after["computeResources"]["launchTemplate"]
    (version,) = boto3.client("ec2").describe_launch_template_versions(
        LaunchTemplateId=template["launchTemplateId"], Versions=[template["version"]]
    )["LaunchTemplateVersions"]
    assert template["version"] == "2"
    assert version["LaunchTemplateData"]["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 300
    assert running_jobs(pool)
    assert rankyard("cancel", run).returncode == 0


def test_destroy_keeps_the_data_says_so_and_leaves_nothing_else(dev):
    outputs, batch = dev.outputs(), boto3.client("batch")
    for name in (f"{outputs['pools']['cpu']['jobDefinition']}-image-0123", "somebody-elses-image-0123"):
        batch.register_job_definition(jobDefinitionName=name, type="multinode")
    (file_system,) = boto3.client("efs").describe_file_systems()["FileSystems"]

    dev.configure({"deleteData": True})
    undeployed = rankyard("stack", "destroy", "dev", "--yes", cwd=dev.folder)
    assert undeployed.returncode == 1 and "deleteData is true, but that has not been deployed" in undeployed.stderr
    dev.configure({"deleteData": False})

    done = rankyard("stack", "destroy", "dev", "--force", "--json", cwd=dev.folder, input="y\n")
    assert done.returncode == 0, done.stderr
    repository = outputs["registry"].partition("/")[2]
    kept = {outputs["bucket"], repository, file_system["FileSystemId"]}
    assert {store["name"] for store in json.loads(done.stdout)["kept"]} == kept
    assert inventory() - dev.empty_account == {*kept, "somebody-elses-image-0123"}
    pushed = boto3.client("ecr").describe_images(repositoryName=repository)["imageDetails"]
    assert outputs["pools"]["cpu"]["image"].partition("@")[2] in {image["imageDigest"] for image in pushed}
    s3 = boto3.client("s3")
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=outputs["bucket"], Prefix="runs/")["Contents"]]
    assert any(key.endswith("/model.txt") for key in keys)
    assert "aws:SecureTransport" in s3.get_bucket_policy(Bucket=outputs["bucket"])["Policy"]
