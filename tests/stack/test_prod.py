"""The prod stack's life on the emulator, through the Automation API. The tests share one stack, and run in order."""

import json

import boto3
import pytest
import yaml

from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import Stack
from tests.stack.calls import check_allowed, managed_statements, recorded_calls
from tests.stack.projects import Project, inventory
from tests.support.rig import ROOT, rankyard

STORED_RUN = ROOT / "tests/promises/0.1/run"


@pytest.fixture(scope="module")
def prod(pulumi_cli, cpu_image, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("prod"), "prod")
    project.empty_account = inventory()
    (project.folder / "app").mkdir()
    (project.folder / "app" / "Dockerfile").write_text(f"FROM {cpu_image}\nCOPY note.txt /\n")
    (project.folder / "app" / "note.txt").write_text("first")
    own = {"context": "app"}
    project.configure(
        {
            "pools.cpu.image": own,
            "pools.gpu.image": own,
            "pools.spot": {"instanceType": "m6i.large", "spot": True, "fallback": ["cpu"], "image": own},
            "service.image": own,
            "service.wait": False,  # The emulator runs no tasks.
            "service.model": "google-bert/bert-base-uncased",
            "service.scaling.schedule": [{"at": "20:00", "maxTasks": 0}, {"at": "07:00", "days": "MON-FRI"}],
            "hardened": True,
            "permissionsBoundary": "arn:aws:iam::aws:policy/PowerUserAccess",
            "rolePath": "/ml/",
            "limits": {"timeout": {"max": "1d"}},
            "alerts": {},
            "budget": 500,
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
    assert {"1 x NAT gateway", "1 x root volume of 200 GiB"} <= {cost.what for cost in prod.api.idle_cost()}
    iam = boto3.client("iam")
    roles = [iam.get_role(RoleName=each["RoleName"])["Role"] for each in iam.list_roles()["Roles"]]
    ours = [role for role in roles if role["RoleName"].startswith("rankyard")]
    assert ours and all(role["Path"] == "/ml/" and role["PermissionsBoundary"] for role in ours)


def test_scaling_by_ecs_is_no_change_after_a_refresh(prod):
    service, group = prod.deployed.service, prod.deployed.cluster.auto_scaling_group
    boto3.client("autoscaling").set_desired_capacity(AutoScalingGroupName=group, DesiredCapacity=3)
    boto3.client("ecs").update_service(cluster=service.cluster, service=service.name, desiredCount=3)
    assert prod.api.refresh() == []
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


def service(prod, *arguments, code=0, **options):
    done = rankyard("service", *arguments, "--stack=prod", cwd=prod.folder, timeout=900, **options)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


def test_an_operator_needs_only_the_two_policies(prod, emulator):
    operator = {"env": {"AWS_ACCESS_KEY_ID": "recorded-operator"}}
    assert "stays queued" in service(prod, "predict", "a [MASK]", "--timeout=1s", code=1, **operator).stderr
    status = json.loads(service(prod, "status", "--json", code=1, **operator).stdout)  # The emulator runs no tasks.
    assert (status["model"], status["waiting"], status["ready"]) == ("google-bert/bert-base-uncased", 1, 0)
    assert "wrote nothing" in service(prod, "logs", **operator).stderr
    assert service(prod, "redrive", **operator).stdout == "There are no dead letters.\n"
    checked = rankyard("check", "--stack=prod", **operator).stdout
    assert "GiB for the model" in checked
    assert "0 of 3 task(s) are ready" in checked and "Nobody is subscribed" in checked, checked
    policies = (prod.deployed.submitter_policy_arn, prod.deployed.operator_policy_arn)
    statements = [statement for arn in policies for statement in managed_statements(arn)]
    expected = {"ecs:ListTasks", "sqs:SendMessage", "logs:FilterLogEvents", "freetier:GetAccountPlanState"}
    check_allowed(recorded_calls(emulator, "recorded-operator"), statements, expected)


def test_deploy_names_a_copy_of_the_runs_model_in_the_stacks_file_and_rollback_returns_to_the_model_and_image_before(
    prod,
):
    def configured():
        return yaml.safe_load(prod.api.file.read_text())["config"]["rankyard:service"]

    record = json.loads((STORED_RUN / "run.json").read_text())
    record |= {"backend": "batch", "batch": {"log_group": "runs", "pool": prod.deployed.pools["cpu"].model_dump()}}
    run, s3, bucket = record["id"], boto3.client("s3"), prod.deployed.bucket
    first = prod.api.outputs().service.version
    for path in filter(lambda path: path.is_file(), STORED_RUN.rglob("*")):
        s3.upload_file(path, bucket, f"runs/{run}/{path.relative_to(STORED_RUN)}")
    s3.put_object(Bucket=bucket, Key=f"runs/{run}/run.json", Body=json.dumps(record))
    (prod.folder / "app" / "note.txt").write_text("third")

    deployed = json.loads(service(prod, "deploy", run, "--yes", "--json").stdout)["version"]
    assert deployed["model"] == configured()["model"] and deployed["image"] != first.image
    assert deployed["model"].startswith(f"s3://{bucket}/models/{run}-")
    assert first.model in service(prod, "rollback", "--yes").stdout
    assert (configured()["model"], configured()["pinnedImage"]) == (
        f"{first.model}@{first.model_revision}",
        first.image,
    )
    assert configured()["image"] == {"context": "app"}
    assert images_in_use(prod.api.outputs()) == {first.image, deployed["image"]}  # The service's, and the pool's.


def test_a_model_that_was_overwritten_and_then_deleted_comes_back_as_the_manual_says(prod):
    s3, model = boto3.client("s3"), {"Bucket": prod.deployed.bucket, "Key": "runs/a/model/model.safetensors"}
    for content in (b"weights", b"rubbish"):
        s3.put_object(**model, Body=content)
    s3.delete_object(**model)
    _, first = s3.list_object_versions(Bucket=model["Bucket"], Prefix=model["Key"])["Versions"]
    s3.copy_object(**model, CopySource=model | {"VersionId": first["VersionId"]})
    assert s3.get_object(**model)["Body"].read() == b"weights"


def test_destroy_leaves_nothing_when_permitted_even_with_protected_instances_and_old_versions(prod):
    groups, name = boto3.client("autoscaling"), prod.deployed.cluster.auto_scaling_group
    instances = [found["InstanceId"] for found in groups.describe_auto_scaling_instances()["AutoScalingInstances"]]
    assert instances
    groups.set_instance_protection(AutoScalingGroupName=name, InstanceIds=instances, ProtectedFromScaleIn=True)
    with pytest.raises(RankyardError, match="is protected"):
        prod.api.destroy(force=True)
    prod.configure({"protect": False, "deleteData": True})
    prod.pulumi("up", "--yes", "--skip-preview")
    # The provider watches a deleted queue for over two minutes, but not one that is gone. So these go by hand.
    state = json.loads(prod.pulumi("stack", "export"))["deployment"]["resources"]
    queues = [each for each in state if each["type"] == "aws:sqs/queue:Queue"]
    assert [each.get("retainOnDelete", False) for each in queues] == [False, False]
    for queue in queues:
        boto3.client("sqs").delete_queue(QueueUrl=queue["id"])
    prod.pulumi("destroy", "--yes", "--skip-preview")
    assert inventory() == prod.empty_account
