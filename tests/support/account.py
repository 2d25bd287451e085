"""A stack made with a few direct calls, for tests of the runner that need no Pulumi."""

import functools
import json
import subprocess
import uuid

import boto3
import botocore.session
import pytest

from rankyard.runner.bundle import CONTROLLER_HANDLER, controller_code, own_code
from rankyard.runner.contract.control.plan import plans_folder
from rankyard.runner.contract.job import spot_host
from rankyard.runner.outputs import ControllerOutputs, NodeShape, PoolOutputs, StackOutputs, outputs_parameter
from tests.emulator.names import registry

SHAPES = {
    "cpu": NodeShape(instance_type="m6i.large", vcpus=2, memory_mib=7372, shared_memory_mib=2048),
    "gpu": NodeShape(instance_type="g4dn.xlarge", vcpus=4, memory_mib=14745, gpus=1, shared_memory_mib=7372),
}


def example_outputs(image="repository@sha256:" + "0" * 64, **pool_settings):
    """Outputs with nothing behind them."""
    pools = {
        name: PoolOutputs(
            image=image,
            queue=f"dev-{name}",
            job_definition=f"dev-{name}",
            compute_environment=f"dev-{name}",
            node=shape,
            **{"disk_gib": 200, "max_nodes": 6, "zone": "us-east-1a"} | pool_settings,
        )
        for name, shape in SHAPES.items()
    }
    return StackOutputs(
        project="rankyard",
        stack="dev",
        account="123456789012",
        region="us-east-1",
        registry=image.partition("@")[0],
        bucket="rankyard-dev-runs",
        log_group="/rankyard/dev",
        default_pool="cpu",
        pools=pools,
        secrets_prefix="rankyard/dev/",
    )


def with_controller(outputs):
    """With a controller, and three more pools like `cpu`: spare, block (a Capacity Block) and spot."""

    def like_cpu(name, **changes):
        named = dict.fromkeys(("queue", "job_definition", "compute_environment"), f"dev-{name}")
        return outputs.pools["cpu"].model_copy(update=named | changes)

    more = {
        "spare": like_cpu("spare"),
        "block": like_cpu("block", capacity_block="cr-0a"),
        "spot": like_cpu("spot", spot_types=["m6i.xlarge", "m6i.large"], price_per_hour=None),
    }
    changes = {"pools": outputs.pools | more, "controller": ControllerOutputs(function="controller")}
    return outputs.model_copy(update=changes)


def _make_controller(outputs):
    trust = {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": "sts:AssumeRole"}
    trust = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    functions, events, name = boto3.client("lambda"), boto3.client("events"), outputs.controller.function
    function = functions.create_function(
        FunctionName=name,
        Runtime="python3.13",
        Role=boto3.client("iam").create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"],
        Handler=CONTROLLER_HANDLER,
        Code={"ZipFile": controller_code()},
        Environment={"Variables": {"RANKYARD_PLANS": f"s3://{outputs.bucket}/{plans_folder('rankyard', 'dev')}"}},
    )["FunctionArn"]
    rules = {"minute": {"ScheduleExpression": "rate(1 minute)"}, "jobs": {"EventPattern": '{"source": ["aws.batch"]}'}}
    for rule, when in rules.items():
        source = {"Principal": "events.amazonaws.com", "SourceArn": events.put_rule(Name=rule, **when)["RuleArn"]}
        functions.add_permission(FunctionName=name, StatementId=rule, Action="lambda:InvokeFunction", **source)
        events.put_targets(Rule=rule, Targets=[{"Id": name, "Arn": function}])


def publish(outputs):
    key = f"stack/{outputs.project}/{outputs.stack}/outputs.json"
    boto3.client("s3").put_object(Bucket=outputs.bucket, Key=key, Body=outputs.model_dump_json())
    name, address = outputs_parameter(outputs.project, outputs.stack), f"s3://{outputs.bucket}/{key}"
    boto3.client("ssm").put_parameter(Name=name, Value=address, Type="String", Overwrite=True)


def _mount(container, variable, on_host, in_container):
    container["environment"].append({"name": variable, "value": in_container})
    container.setdefault("volumes", []).append({"name": variable, "host": {"sourcePath": on_host}})
    container.setdefault("mountPoints", []).append({"sourceVolume": variable, "containerPath": in_container})


def _make_pool(pool, log_group):
    batch = boto3.client("batch")
    resources = {
        "type": "SPOT" if pool.spot_types else "EC2",
        "allocationStrategy": "SPOT_PRICE_CAPACITY_OPTIMIZED" if pool.spot_types else "BEST_FIT_PROGRESSIVE",
        "maxvCpus": pool.max_nodes * pool.node.vcpus,
        "instanceTypes": pool.spot_types or [pool.node.instance_type],
        "instanceRole": "arn:aws:iam::123456789012:instance-profile/nodes",
        "subnets": pool.subnet_ids,
        "securityGroupIds": pool.security_group_ids,
        "ec2Configuration": [{"imageType": "ECS_AL2023"}],
    }
    batch.create_compute_environment(computeEnvironmentName=pool.queue, type="MANAGED", computeResources=resources)
    order = [{"order": 1, "computeEnvironment": pool.compute_environment}]
    batch.create_job_queue(jobQueueName=pool.queue, priority=1, computeEnvironmentOrder=order)
    container = {
        "image": pool.image,
        "command": ["false"],
        # These nodes share one machine's cores, on which more threads would only spin against each other.
        "environment": [{"name": "OMP_NUM_THREADS", "value": "1"}],
        "linuxParameters": {"sharedMemorySize": pool.node.shared_memory_mib, "initProcessEnabled": True},
        "logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": log_group}},
    }
    if pool.shell_policy_arn:
        container["enableExecuteCommand"] = True
    if pool.scratch_gib:
        _mount(container, "RANKYARD_SCRATCH", "/mnt/scratch", "/scratch")
    if pool.spot_types:
        _mount(container, spot_host.VARIABLE, spot_host.ON_HOST, spot_host.IN_CONTAINER)
        name = pool.job_definition
        batch.register_job_definition(jobDefinitionName=name, type="container", containerProperties=container)
        return
    nodes = {"numNodes": 1, "mainNode": 0, "nodeRangeProperties": [{"targetNodes": "0:", "container": container}]}
    batch.register_job_definition(jobDefinitionName=pool.job_definition, type="multinode", nodeProperties=nodes)


def make_stack(local_image=None, *, tended=False, **pool_settings):
    """Stack `dev` in the emulated account. Given an image that Docker holds, its jobs really run."""
    name = f"dev-{uuid.uuid4().hex[:8]}"
    boto3.client("ecr").create_repository(repositoryName=name)
    digest = "sha256:" + "0" * 64
    if local_image:
        tag = f"{registry()}/{name}:latest"
        subprocess.run(["docker", "tag", local_image, tag], check=True)
        pushed = subprocess.run(["docker", "push", tag], check=True, capture_output=True, text=True).stdout
        digest = pushed.rsplit("digest: ", 1)[1].split()[0]
    ec2 = boto3.client("ec2")
    subnet = ec2.describe_subnets(Filters=[{"Name": "availability-zone", "Values": ["us-east-1a"]}])["Subnets"][0]
    group = ec2.create_security_group(GroupName=name, Description="nodes", VpcId=subnet["VpcId"])["GroupId"]
    network = {"subnet_ids": [subnet["SubnetId"]], "security_group_ids": [group]}
    outputs = example_outputs(f"{registry()}/{name}@{digest}", **network | pool_settings)
    boto3.client("s3").create_bucket(Bucket=outputs.bucket)
    boto3.client("logs").create_log_group(logGroupName=outputs.log_group)
    if tended:
        _make_controller(outputs := with_controller(outputs))
    for pool in outputs.pools.values():
        _make_pool(pool, outputs.log_group)
    publish(outputs)
    return outputs


@pytest.fixture(scope="session", autouse=True)
def _work_that_is_the_same_for_each_client():
    """A command does this once. Tests make thousands of clients in one process, and it would be most of their time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(botocore.session, "create_loader", functools.cache(botocore.session.create_loader))
        patch.setattr("rankyard.runner.backends.batch.planning.uploads.own_code", functools.cache(own_code))
        yield


@pytest.fixture(scope="module")
def bare_stack(emulator):
    """Its StackOutputs. Jobs can be submitted, but none can start."""
    return make_stack()


@pytest.fixture(scope="module")
def batch_stack(cpu_image, emulator):
    """Its StackOutputs. Both pools run the real CPU image."""
    return make_stack(cpu_image)
