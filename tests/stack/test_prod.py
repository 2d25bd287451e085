"""The prod stack's life on the emulator, through the Automation API. The tests share one stack, and run in order."""

import boto3
import pytest

from rankyard.runner.stack import Stack
from tests.stack.projects import Project, built_on, inventory


@pytest.fixture(scope="module")
def prod(pulumi_cli, cpu_image, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("prod"), "prod")
    project.empty_account = inventory()
    (project.folder / "app").mkdir()
    (project.folder / "app" / "Dockerfile").write_text(f"FROM {cpu_image}\nCOPY note.txt /\n")
    (project.folder / "app" / "note.txt").write_text("first")
    own = {"context": "app", "tag": "v1"}
    project.configure(
        {
            "pools.cpu.image": own,
            "pools.gpu.image": built_on(cpu_image),
            "service.image": own,
            "service.wait": False,  # The emulator runs no tasks.
            "deleteData": True,
        }
    )
    project.api = Stack("prod", project.folder)
    project.deployed = project.api.up()
    return project


def images_in_use(outputs):
    """The pool's and the service's, as AWS has them."""
    found = boto3.client("batch").describe_job_definitions(
        jobDefinitionName=outputs.pools["cpu"].job_definition, status="ACTIVE"
    )
    (definition,) = found["jobDefinitions"]
    ecs = boto3.client("ecs")
    (service,) = ecs.describe_services(cluster=outputs.service.cluster, services=[outputs.service.name])["services"]
    task = ecs.describe_task_definition(taskDefinition=service["taskDefinition"])["taskDefinition"]
    pool_image = definition["nodeProperties"]["nodeRangeProperties"][0]["container"]["image"]
    return {pool_image, task["containerDefinitions"][0]["image"]}


def test_the_whole_shape_comes_up_and_a_second_preview_is_empty(prod):
    assert prod.deployed.service.url and prod.deployed.service.queue_url
    assert prod.deployed.pools["gpu"].node.efa_interfaces == 1
    assert prod.api.preview() == []


def test_scaling_by_ecs_is_no_change_after_a_refresh(prod):
    service, group = prod.deployed.service, prod.deployed.cluster.auto_scaling_group
    boto3.client("autoscaling").set_desired_capacity(AutoScalingGroupName=group, DesiredCapacity=3)
    boto3.client("ecs").update_service(cluster=service.cluster, service=service.name, desiredCount=3)
    prod.api.refresh()
    assert prod.api.preview() == []


def test_a_changed_file_and_a_larger_root_volume_update_in_place_through_the_cli(prod):
    (old_image,) = images_in_use(prod.deployed)
    (prod.folder / "app" / "note.txt").write_text("second")
    prod.configure({"fleet.rootVolumeGiB": 300})
    log = prod.pulumi("up", "--yes", "--skip-preview")

    outputs = prod.api.outputs()
    assert images_in_use(outputs) == {outputs.pools["cpu"].image} != {old_image}
    still_there = boto3.client("ecr").batch_get_image(
        repositoryName=outputs.registry.partition("/")[2], imageIds=[{"imageDigest": old_image.partition("@")[2]}]
    )
    assert still_there["images"]
    # A task definition cannot be changed, only given a new revision.
    assert all("TaskDefinition" in line for line in log.splitlines() if "replac" in line and "aws:" in line)
    found = boto3.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    assert [(group["AutoScalingGroupName"], group["LaunchTemplate"]["Version"]) for group in found] == [
        (prod.deployed.cluster.auto_scaling_group, "2")
    ]


def test_destroy_leaves_nothing_when_permitted_even_with_protected_instances(prod):
    groups, name = boto3.client("autoscaling"), prod.deployed.cluster.auto_scaling_group
    instances = [found["InstanceId"] for found in groups.describe_auto_scaling_instances()["AutoScalingInstances"]]
    assert instances
    groups.set_instance_protection(AutoScalingGroupName=name, InstanceIds=instances, ProtectedFromScaleIn=True)
    boto3.client("s3").put_object(Bucket=prod.deployed.bucket, Key="runs/a/model/config.json", Body=b"{}")
    prod.pulumi("destroy", "--yes", "--skip-preview")
    assert inventory() == prod.empty_account
