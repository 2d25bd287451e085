"""Ids, ARNs, names and variables may be Outputs, and then give the same resources as the plain values."""

import inspect

import pulumi
import pytest
from pydantic import ValidationError

from rankyard import components as ry
from tests.components.ecs.test_service import LISTENER, LOOK_UPS, SECRET
from tests.support.pulumi_mocks import ACCOUNT, ECR_HOST, OWN_AMI, OWN_VPC, REGION, ZONES, deploy

KEY = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/mine"
POLICY = f"arn:aws:iam::{ACCOUNT}:policy/mine"


def whole_program(given, subnets):
    roles = ry.RoleSettings(permissions_boundary=given(POLICY), role_path=given("/ml/"))
    tags, vpc_id = given({"team": "ml"}), given(OWN_VPC)
    network = ry.Network("n", ry.NetworkSettings(vpc_id=vpc_id, private_subnet_ids=subnets))
    registry = ry.Registry("r", ry.RegistrySettings(name=given("mine"), existing=True))
    storage = ry.Storage("s", ry.StorageSettings(name=given("my-runs"), existing=True, kms_key=given(KEY)))
    image = ry.Image("i", ry.ImageSettings(name=given(f"{ECR_HOST}/mine:v1")), repository_url=registry.url).reference
    ry.Image("b", ry.ImageSettings(base_image=given("base"), build_args={"A": given("1")}), repository_url=registry.url)
    folder = ry.SharedFolder("f", vpc_id=vpc_id, subnets=subnets)
    access = ry.AccessSettings(read=[given("s3://theirs/a/")], kms_keys=[given(KEY)], policies=[given(POLICY)])
    disks = {"ami": given(OWN_AMI), "root_volume_kms_key": given(KEY)}
    shared = {"image": image, "bucket": storage.bucket_name, "bucket_kms_key": storage.kms_key, "log_group": "logs"}
    shared |= {"vpc_id": vpc_id, "subnets": subnets, "roles": roles, "tags": tags}
    pool_settings = ry.PoolSettings(
        instance_type="g5.xlarge",
        zone=given(ZONES[1]),
        environment={"A": given("b")},
        access=access,
        shared_folder=True,
        capacity_reservation=given("cr-0a"),
        placement_group=given("mine"),
        security_group_ids=given(["sg-0c"]),
        **disks,
    )
    pool = ry.BatchPool("p", pool_settings, secrets_prefix=given("ml/"), file_system_id=folder.file_system_id, **shared)
    fleet = ry.FleetSettings(**disks)
    cluster = ry.Cluster(
        "c", fleet, vpc_id=network.vpc_id, subnets=network.private_subnets, roles=roles, tags={"a": given("b")}
    )
    settings = ry.ServiceSettings(
        model=given("s3://theirs/model/"),
        environment=given({"A": "b"}),
        secrets={"TOKEN": given(SECRET), "OTHER": given("secretsmanager:token")},
        security_group_ids=[given("sg-0c")],
        volumes=[{"path": "/data", "file_system_id": given("fs-0a")}],
        access=access,
        load_balancer={"listener_arn": given(LISTENER), "host_names": [given("a.example.com")]},
        queue={"name": given("mine"), "existing": True},
    )
    alerts = ry.Alerts("a", ry.AlertSettings(topic_arn=given(f"arn:aws:sns:{REGION}:{ACCOUNT}:mine")))
    placed = {"cluster_name": cluster.cluster.name, "capacity_provider": cluster.capacity_provider_name}
    service = ry.Service("v", settings, fleet=fleet, alerts_topic_arn=alerts.topic_arn, **placed, **shared)
    ry.LoadBalancer("l", ry.LoadBalancerSettings(), vpc_id=vpc_id, subnets=subnets, port=given(80))
    published = ry.PublishedOutputs(
        "o",
        registry=registry.url,
        bucket=storage.bucket_name,
        log_group="logs",
        pools={"p": pool.outputs},
        secrets_prefix=given("ml/"),
        service=service.outputs,
        kms_keys=[given(KEY)],
        roles=roles,
        tags=tags,
    )
    return published.exports()


def made(program):
    deployed = deploy(program, look_ups=LOOK_UPS)
    named = [(each.type, each.name, each.inputs) for each in deployed.resources]
    return sorted((each for each in named if not each[0].startswith("rankyard")), key=repr), deployed.result


def test_outputs_give_what_plain_values_do():
    ids, later = ["subnet-0a", "subnet-0b"], pulumi.Output.from_input
    plain = made(lambda: whole_program(lambda value: value, ids))
    assert made(lambda: whole_program(later, later(ids))) == plain
    assert made(lambda: whole_program(later, list(map(later, ids)))) == plain
    assert len(plain[0]) > 50


def test_an_outputs_value_is_checked_once_it_is_known():
    def program():
        settings = ry.NetworkSettings(vpc_id=pulumi.Output.from_input("mine"), private_subnet_ids=["subnet-0a"])
        return ry.Network("n", settings).cidr

    with pytest.raises(ry.SettingsError, match="vpcId is 'mine', but a VPC's id looks like"):
        deploy(program)


def test_an_output_where_none_can_stand_is_explained():
    with pytest.raises(ValidationError, match="decides which resources are made, so it cannot be an Output"):
        deploy(lambda: ry.PoolSettings(instance_type=pulumi.Output.from_input("g5.xlarge")))


def test_every_component_takes_opts():
    exported = [getattr(ry, name) for name in ry.__all__]
    makers = [each for each in exported if inspect.isclass(each) and issubclass(each, pulumi.ComponentResource)]
    assert [
        each for each in (*makers, ry.Images, ry.build_ecs) if "opts" not in inspect.signature(each).parameters
    ] == []
