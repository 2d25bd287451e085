"""A stack's file: making one, reading it with what it inherits, and editing it. None of this needs Pulumi."""

from unittest.mock import Mock

import pytest
from pulumi import automation

from rankyard.runner.base.stack_files import ProjectFiles
from rankyard.runner.errors import RankyardError
from rankyard.runner.outputs import NetworkOutputs
from rankyard.runner.stack import Stack, new_stack, stack
from rankyard.runner.stack.state import State
from rankyard.runner.target import Target
from tests.support.commands import rankyard_here

DEV = """\
# Ours.
config:
  aws:region: eu-west-1
  p:mine: 7
  p:network: {cidr: 10.1.0.0/16, nat: perZone}
  p:storage: {name: dev-runs, logRetentionDays: 7}
  p:registry: {name: shared, existing: true}
  p:pools:
    cpu:
      instanceType: m6i.large # Cheap.
      pricePerHour: 0.50
    gpu: {instanceType: g5.xlarge}
"""


@pytest.fixture
def dev(tmp_path, monkeypatch):
    from rankyard.components.config.schema import stack_schema

    monkeypatch.setattr(stack, "open_workspace", lambda *_: None)
    monkeypatch.setattr(new_stack, "stack_schema", lambda name: new_stack.json.dumps(stack_schema(name)))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: p\nconfig: {tags: {value: {team: ml}}}\n")
    (tmp_path / "Pulumi.dev.yaml").write_text(DEV)
    return Stack("dev")


def test_a_new_stack_follows_the_one_that_it_is_like_but_for_what_only_one_can_have(dev):
    network = NetworkOutputs(vpc_id="vpc-0a", private_subnet_ids=["subnet-0a"])
    made = Stack.create(
        "pr-7", like="dev", settings={"pools": {"cpu": {"maxNodes": 4}, "gpu": None, "big": None}, "network": network}
    )
    dev.set_config("pools.cpu.instanceType", "m7i.large")
    assert made.get_config() == {
        "extends": "dev",
        "mine": 7,
        "tags": {"team": "ml"},
        "network": {"vpcId": "vpc-0a", "privateSubnetIds": ["subnet-0a"]},
        "storage": {"logRetentionDays": 7},
        "registry": {"name": "shared", "existing": True},
        "pools": {"cpu": {"instanceType": "m7i.large", "pricePerHour": 0.5, "maxNodes": 4}},
    }
    assert made.get_config("aws:region") == "eu-west-1" and "p:mine: 7" in made.file.read_text()
    with pytest.raises(RankyardError, match=r"pr-7 extend\(s\) dev"):
        dev.destroy(remove=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "dev"}, "exists already"),
        ({"name": "a", "like": "dve"}, "Did you mean dev"),
        ({"name": "feature/x"}, "like feature-x"),
        ({"name": "../a"}, "a stack's name is"),
        ({"name": "a", "region": "virginia"}, "a region is named like"),
        ({"name": "a", "settings": {"a..b": 1}}, "not a setting's path"),
    ],
)
def test_a_stack_that_cannot_be_made_leaves_no_file(dev, options, message):
    with pytest.raises(RankyardError, match=message):
        Stack.create(**options)
    assert ProjectFiles(dev.folder).stacks() == ["dev"] and dev.file.read_text() == DEV


@pytest.mark.parametrize(
    "value",
    [4, 1.5, True, "3.10", "007", "null", "no", "20:00", "a: #b", "Zürich", [], {}, ["a", 1], {"a": {"b": [{}]}}],
)
def test_any_value_comes_back_as_it_was_set_and_the_rest_of_the_file_stays(dev, value):
    dev.set_config('tags["a.b"]', value)
    assert dev.get_config("tags") == {"team": "ml", "a.b": value} and dev.file.read_text().startswith(DEV)


def test_none_unsets_even_what_is_inherited_and_removing_that_brings_it_back(dev):
    dev.set_config("tags.team", None)
    dev.set_config("pools.gpu", None)
    assert dev.get_config("tags") == {} and "gpu" not in dev.file.read_text()
    dev.remove_config("tags.team")
    dev.set_config("leaveBehind[0]", "old")
    assert (dev.get_config("tags.team"), dev.get_config("p:leaveBehind")) == ("ml", ["old"])
    with pytest.raises(RankyardError, match="Set the whole of that value"):
        dev.set_config("pools.cpu.instanceType.size", "large")


def test_the_commands_do_the_same(dev):
    flags = ["--set=pools.cpu.maxNodes=4", "--set=tags.python=3.10", '--set=fleet={"spot": true}']
    assert rankyard_here("stack", "create", "pr", "--like=dev", "--region=us-west-2", *flags).returncode == 0
    assert rankyard_here("stack", "config", "pr", "pools.gpu", "null").returncode == 0
    made = Stack("pr")
    found = [made.get_config(key) for key in ("pools.cpu.maxNodes", "tags.python", "fleet", "pools.gpu", "aws:region")]
    assert found == [4, "3.10", {"spot": True}, None, "us-west-2"]
    assert rankyard_here("stack", "config", "pr", "pools.cpu.instanceType").stdout == "m6i.large\n"
    assert "does not set pools.gpu" in rankyard_here("stack", "config", "pr", "pools.gpu").stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("config: {p:extends: a}", "go round in a circle: a"),
        ("config: {p:extends: dve}", "Did you mean dev"),
        ("config: {}\np:protect: true", "p:protect outside `config:`"),
        ("config: [", "is not valid YAML"),
        ("config: {p:tags: {centre: 0042}}", "0042 for tags.centre"),
        ("config: {p:pools: {a: {image: {buildArgs: {PYTHON: 3.10}}}}}", "3.10 for buildArgs.PYTHON"),
        ("config: {p:service: {command: [serve, 1e-4]}}", "1e-4 for command.1"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(dev, text, message):
    (dev.folder / "Pulumi.a.yaml").write_text(text)
    with pytest.raises(RankyardError, match=message):
        Stack("a").get_config()


def test_in_its_projects_folder_a_stack_is_looked_for_in_its_files_region(dev):
    assert [Target(stack=name).region for name in ("dev", "p/dev", "q/dev", "other")] == ["eu-west-1"] * 2 + [None] * 2
    assert Target(stack="dev", region="us-west-2").aws.region == "us-west-2"


def test_a_stack_is_not_destroyed_while_another_is_deployed_in_its_network(dev, monkeypatch):
    for name, vpc in (("pr-7", "vpc-0a"), ("pr-8", "vpc-0a"), ("apart", "vpc-0b")):
        Stack.create(name, like="dev", settings={"network": {"vpcId": vpc}})
    listed = [automation.StackSummary(name, False, resource_count=9) for name in ("dev", "pr-7", "apart")]
    dev._workspace = Mock(list_stacks=lambda: listed, get_all_config=lambda _: {})
    urn = "urn:pulumi:dev::p::rankyard:index:Network$aws:ec2/vpc:Vpc::vpc"
    monkeypatch.setattr(dev, "_select", Mock())
    monkeypatch.setattr(dev, "_state", lambda _: State([{"type": "aws:ec2/vpc:Vpc", "urn": urn, "id": "vpc-0a"}]))
    with pytest.raises(RankyardError, match=r"^pr-7 use\(s\) the network of dev"):
        dev.destroy()
