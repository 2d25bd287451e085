"""The parts of `rankyard stack` that go by a state or a plan alone."""

from types import SimpleNamespace

import pytest
from pulumi.automation import OpType

from rankyard.runner.errors import RankyardError
from rankyard.runner.stack import Change, Kept, docker
from rankyard.runner.stack.data_guard import refuse_to_lose
from rankyard.runner.stack.drift import drift
from rankyard.runner.stack.failures import explain
from rankyard.runner.stack.idle_cost import NAME, cost_lines, idle_cost
from rankyard.runner.stack.names import refuse_renamed
from rankyard.runner.stack.state import State
from tests.support.pulumi_mocks import INSTANCE_TYPES, OWN_VPC, committed_config, committed_stack, deploy_stack

SQS = "aws:sqs/queue:Queue"


def resource(kind, name, inside="rankyard:index:X$", project="p", **more):
    return {
        "urn": f"urn:pulumi:dev::{project}::{inside}{kind}::{name}",
        "type": kind,
        "id": name,
        "custom": True,
        **more,
    }


@pytest.mark.parametrize(
    "kind", ["aws:s3/bucket:Bucket", "aws:ecr/repository:Repository", "aws:efs/fileSystem:FileSystem", SQS]
)
@pytest.mark.parametrize(
    ("operation", "is_kept"), [("delete", False), ("replace", False), ("keep", True), ("replace", True)]
)
@pytest.mark.parametrize("inside", ["rankyard:index:X$", "acme:ml:Platform$rankyard:index:X$"])
def test_only_the_new_configuration_lets_data_go(kind, operation, is_kept, inside):
    store = resource(kind, "runs", inside, retainOnDelete=is_kept)

    def is_refused(**permits):
        permits = {"delete_data": False, "leave_behind": [], "in_use": []} | permits
        try:
            refuse_to_lose([Change(operation, store["urn"])], State([store]), **permits)
        except RankyardError as error:
            return "runs, so nothing was changed" in str(error)
        return False

    assert is_refused() and is_refused(leave_behind=["other"]) and not is_refused(delete_data=True)
    assert is_refused(leave_behind=["runs"]) == is_refused(in_use=["runs"]) == (not is_kept)


def test_a_queue_goes_by_its_name_and_its_dead_letters_go_with_it():
    queues = [
        resource(SQS, name, id=f"https://sqs/1/{name}", parent=parent, retainOnDelete=True)
        for name, parent in (("requests", "service"), ("dead", "service"), ("other", "another"))
    ]
    leaving = [Change("keep", each["urn"]) for each in queues]
    with pytest.raises(RankyardError, match="would leave behind the queue other, so"):
        refuse_to_lose(leaving, State(queues), delete_data=False, leave_behind=[], in_use=["requests"])


def test_ours_is_what_lies_in_our_components_whatever_the_project_and_the_resource_are_called():
    bucket = "aws:s3/bucket:Bucket"
    nested = resource(bucket, "a::b", "acme:ml:Platform$rankyard:index:Storage$")
    theirs = [
        resource(bucket, "theirs", "", "rankyard"),
        resource(bucket, "x::rankyard:index:Storage$y", "acme:ml:Platform$"),
    ]
    assert State([nested, *theirs]).data(kept=False) == [Kept("bucket", "a::b")]
    assert Change("delete", nested["urn"]).resource == "Bucket a::b"


def test_a_renamed_stack_must_say_what_it_was_called():
    state = State([resource("aws:ssm/parameter:Parameter", "/rankyard/p/dev/outputs")])
    with pytest.raises(RankyardError, match="Set renamedFrom: dev"):
        refuse_renamed(state, "test", None)
    refuse_renamed(state, "test", "dev")
    refuse_renamed(state, "dev", None)


def test_drift_is_what_changed_among_what_the_program_sets():
    def state(most, tags, **more):
        outputs = {
            "computeResources": {"maxVcpus": most, "desiredVcpus": most, "subnets": sorted("ab", reverse=most > 4)}
        }
        inputs = {"computeResources": {"maxVcpus": 4, "subnets": ["a", "b"]}, "tags": {}}
        return resource("aws:batch:Environment", "a", inputs=inputs, outputs=outputs | {"tags": tags} | more)

    def step(old, new):
        before, after = SimpleNamespace(**old), new and SimpleNamespace(**new)
        return SimpleNamespace(urn=old["urn"], type=old["type"], op=OpType.REFRESH, old=before, new=after)

    assert drift([step(state(4, None), state(4, {}, status="UPDATING"))]) == []
    found = drift([step(state(4, None), state(8, {"by": "hand"})), step(resource(SQS, "b"), None)])
    assert [(each.operation, each.properties) for each in found] == [
        ("update", ("computeResources.maxVcpus", "tags")),
        ("delete", ()),
    ]


def test_the_idle_cost_follows_the_plan_and_an_unknown_price_is_not_zero():
    def lines(stack, price, **changes):
        deployed = deploy_stack(committed_config(stack) | changes, stack=stack) if changes else committed_stack(stack)
        planned = [(each.type, each.inputs | {NAME: each.name}) for each in deployed.resources]
        return "\n".join(cost_lines(idle_cost(planned, lambda _: price, lambda name: INSTANCE_TYPES[name].vcpus)))

    assert "about $37 a month" in lines("dev", None)
    warm = lines("dev", 0.1, pools={"cpu": {"instanceType": "m6i.large", "minNodes": 2}})
    assert "$146.00  2 x m6i.large kept warm for rankyard-dev-cpu" in warm
    own = {"vpcId": OWN_VPC, "privateSubnetIds": ["subnet-0a"]}
    assert "about $0.50 a month" in lines("dev", None, network=own)
    assert "$98.55  3 x NAT gateway" in lines("dev", None, network={"nat": "perZone"})
    assert "$131.40  9 x VPC endpoint, in 2 zones" in lines("dev", None, network={"nat": "none"})
    assert "about $68 a month" in lines("prod", 0.526)
    serving = {"service": committed_config("prod")["service"] | {"model": None}}
    assert "about $468 a month" in lines("prod", 0.526, **serving)
    assert "at least $84" in (unknown := lines("prod", None, **serving)) and "unknown  1 x g4dn.xlarge" in unknown


def test_a_destroy_is_given_a_state_with_nothing_of_dockers():
    image, provider = (
        resource("docker:index/image:Image", "i", "acme:ml:Platform$rankyard:index:Image$"),
        {"urn": "urn:provider", "type": "pulumi:providers:docker"},
    )
    user = resource(
        "aws:batch:Definition", "d", dependencies=[image["urn"], "urn:a"], propertyDependencies={"p": [image["urn"]]}
    )
    left = docker.without_images({"manifest": 1, "resources": [provider, image, user]})
    assert left == {"manifest": 1, "resources": [user | {"dependencies": ["urn:a"], "propertyDependencies": {"p": []}}]}
    own = resource("docker:index/container:Container", "mine", "")
    assert [each["urn"] for each in docker.without_images({"resources": [provider, image, own]})["resources"]] == [
        "urn:provider",
        own["urn"],
    ]


def test_the_provider_follows_docker_context_unless_a_host_is_set(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text('#!/bin/sh\n[ "$1 $2" = "context inspect" ] && echo unix:///colima.sock\n')
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", "unix:///mine.sock")
    assert docker.docker_variables() == {}
    monkeypatch.delenv("DOCKER_HOST")
    assert docker.docker_variables() == {"DOCKER_HOST": "unix:///colima.sock"}


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("public.ecr.aws/docker/library/python:3.12: unexpected status: 403 Forbidden", "docker logout public.ecr.aws"),
        ("public.ecr.aws/a/b: 429 Too Many Requests - Server message: toomanyrequests", "Try again in a minute"),
    ],
)
def test_a_refused_base_image_is_explained(output, advice, tmp_path):
    assert advice in explain(output, [], "dev", tmp_path)
