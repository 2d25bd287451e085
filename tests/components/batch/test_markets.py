"""Spot pools, Capacity Blocks, warm nodes, and the controller that a stack with pools gets."""

import base64
import http.server
import json
import subprocess
import threading

import pytest

from rankyard.components import SettingsError
from rankyard.runner.contract.job import spot_host
from tests.support.iam import allows
from tests.support.pulumi_mocks import ZONES, deploy_stack
from tests.support.rig import ROOT, wait_until

POOLS = {
    "spot": {"instanceType": "g5.2xlarge", "otherInstanceTypes": ["g4dn.xlarge"], "spot": True, "fallback": ["warm"]},
    "warm": {"instanceType": "g5.xlarge", "minNodes": 1, "bootTime": 0},
    "block": {"instanceType": "p4d.24xlarge", "capacityBlock": "cr-0a", "zone": ZONES[1], "efa": True},
}


@pytest.fixture(scope="module")
def stack():
    return deploy_stack({"pools": POOLS, "defaultPool": "warm", "alerts": {}})


def test_a_spot_pool_runs_one_node_jobs_that_fit_its_smallest_type_and_stands_apart_in_the_outputs(stack):
    resources = stack.one("ComputeEnvironment", "spot")["computeResources"]
    assert (resources["type"], resources["allocationStrategy"]) == ("SPOT", "SPOT_PRICE_CAPACITY_OPTIMIZED")
    assert resources["instanceTypes"] == ["g5.2xlarge", "g4dn.xlarge"] and "placementGroup" not in resources
    assert resources["maxVcpus"] == 2 * 4, "two nodes, even of the smaller type"
    container = stack.one("JobDefinition", "spot").json("containerProperties")
    assert "instanceType" not in container and {"type": "VCPU", "value": "4"} in container["resourceRequirements"]
    assert container["volumes"][-1] == {"name": "host", "host": {"sourcePath": spot_host.ON_HOST}}
    assert container["mountPoints"][-1]["readOnly"]
    assert set(stack.result["pools"]) == {"warm", "block", "spot"}
    assert stack.result["pools"]["spot"]["fallback"] == ["warm"]
    booted = base64.b64decode(stack.one("LaunchTemplate", "spot")["userData"]).decode()
    assert f"folder={spot_host.ON_HOST}\n" in booted and "ECS_ENABLE_SPOT_INSTANCE_DRAINING=true" in booted


def test_a_block_has_its_market_and_no_placement_group_and_warm_nodes_stay(stack):
    template = stack.one("LaunchTemplate", "block")
    assert template["instanceMarketOptions"] == {"marketType": "capacity-block"}
    assert template["capacityReservationSpecification"]["capacityReservationTarget"]["capacityReservationId"] == "cr-0a"
    resources = stack.one("ComputeEnvironment", "block")["computeResources"]
    assert resources["allocationStrategy"] == "BEST_FIT" and "placementGroup" not in resources
    assert stack.one("ComputeEnvironment", "warm")["computeResources"]["minVcpus"] == 4


def test_the_controller_wakes_for_the_stacks_queues_and_each_minute_and_its_alarms_reach_the_topic(stack):
    assert len(stack.one("EventRule", "controller-jobs").json("eventPattern")["detail"]["jobQueue"]) == 3
    assert stack.one("EventRule", "controller-minute")["scheduleExpression"] == "rate(1 minute)"
    alarms = stack.all("MetricAlarm", "controller")
    assert {each["metricName"] for each in alarms} == {"Errors", "Invocations"} and all(
        a["alarmActions"] for a in alarms
    )
    assert not deploy_stack({"pools": {"warm": POOLS["warm"]}, "controller": False}).all("Function")


def test_the_controller_reads_no_model_and_no_job_can_change_what_it_goes_by(stack):
    bucket, plan = f"arn:aws:s3:::{stack.result['bucket']}", "control/rankyard/dev/a.json"
    controller, job = (stack.one("RolePolicy", name).json("policy") for name in ("controller", "spot-job"))
    assert allows(controller, "s3:GetObject", f"{bucket}/{plan}")
    for key in ("runs/a/model/config.json", "blobs/keys/a", "blobs/0123", "control/rankyard/prod/a.json"):
        assert not allows(controller, "s3:GetObject", f"{bucket}/{key}")
    assert not allows(controller, "batch:TerminateJob", "arn:aws:batch:us-east-1:123456789012:job/untagged")
    assert allows(job, "s3:PutObject", f"{bucket}/runs/a/rankyard-members.json")
    assert not any(allows(job, "s3:PutObject", f"{bucket}/{key}") for key in (plan, "runs/a/rankyard-jobs.json"))


def test_only_the_controller_reads_a_webhooks_address(stack):
    controller, job = (stack.one("RolePolicy", name).json("policy") for name in ("controller", "spot-job"))
    for action, kind in (
        ("ssm:GetParameter", "ssm:us-east-1:123456789012:parameter/"),
        ("secretsmanager:GetSecretValue", "secretsmanager:us-east-1:123456789012:secret:"),
        ("secretsmanager:GetSecretValue", "secretsmanager:us-east-1:123456789012:secret:/"),
    ):
        arns = [f"arn:aws:{kind}rankyard/dev/{name}" for name in ("webhook", "webhook-ana", "hub-token")]
        assert [allows(controller, action, arn) for arn in arns] == [True, True, False]
        assert [allows(job, action, arn) for arn in arns] == [False, False, True]


def test_only_retention_may_delete_and_only_the_kinds_that_have_an_age(stack):
    assert not stack.all("Function", "retention")
    kept = deploy_stack({"pools": {"warm": POOLS["warm"]}, "retention": {"checkpoints": "14d"}})
    assert kept.one("EventRule", "retention")["scheduleExpression"] == "rate(1 day)"
    controller, retention = (kept.one("RolePolicy", name).json("policy") for name in ("controller", "retention"))
    bucket, keys = (
        f"arn:aws:s3:::{kept.result['bucket']}",
        ("runs/a/checkpoints/step-1/DONE", "runs/a/model/w", "blobs/0"),
    )
    assert [allows(retention, "s3:DeleteObject", f"{bucket}/{key}") for key in keys] == [True, False, False]
    assert not any(allows(controller, "s3:DeleteObject", f"{bucket}/{key}") for key in keys)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retention": {"runs": 30}}, "Write it like 30d"),
        ({"retention": {}}, "gives no age"),
        ({"retention": {"runs": "30d"}, "controller": False}, "Remove controller: false"),
    ],
)
def test_a_retention_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        deploy_stack({"pools": {"warm": POOLS["warm"]}} | settings)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ({"spot": True, "efa": True}, "cannot run on Spot"),
        ({"spot": True, "capacityBlock": "cr-0a"}, "Keep one"),
        ({"otherInstanceTypes": ["g5.2xlarge"]}, "needs spot"),
        ({"spot": True, "otherInstanceTypes": ["g5.12xlarge"]}, "as many GPUs"),
        ({"spot": True, "otherInstanceTypes": ["g5.xlrage"]}, "Did you mean g5.xlarge"),
        ({"capacityBlock": "cr-0a"}, "zone is missing"),
        ({"minNodes": 3}, "maxNodes is 2"),
        ({"fallback": ["a"]}, "pools.a.fallback has a, but that is no other pool"),
    ],
)
def test_a_pool_that_could_not_work_is_refused(pool, message):
    with pytest.raises(SettingsError, match=message):
        deploy_stack({"pools": {"a": {"instanceType": "g5.xlarge"} | pool}})


@pytest.mark.slow
def test_the_hosts_script_copies_the_type_and_then_the_notice_from_a_stand_in(tmp_path):
    answers, asked = {"/meta-data/instance-type": "g5.xlarge"}, []

    class StandIn(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            self.answer("a token" if self.path == "/api/token" else None)

        def do_GET(self):
            asked.append(self.path)
            self.answer(answers.get(self.path) if self.headers["X-aws-ec2-metadata-token"] == "a token" else None)

        def answer(self, text):
            self.send_response(200 if text else 404)
            self.end_headers()
            self.wfile.write((text or "Not found").encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["bash", ROOT / "components/ec2/spot-watch.sh", tmp_path, f"http://127.0.0.1:{server.server_port}"]
        with subprocess.Popen(command, env={"PATH": "/usr/bin:/bin"}) as watch:
            try:
                wait_until(lambda: asked.count("/meta-data/spot/instance-action") > 1)
                assert (tmp_path / spot_host.INSTANCE_TYPE).read_text() == "g5.xlarge"
                assert not (tmp_path / spot_host.NOTICE).exists()
                answers["/meta-data/spot/instance-action"] = '{"action": "terminate"}'
                assert watch.wait(30) == 0
            finally:
                watch.kill()
        server.shutdown()
    assert json.loads((tmp_path / spot_host.NOTICE).read_text()) == {"action": "terminate"}
