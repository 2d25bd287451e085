"""The pure step from a job and a stack's outputs to Batch's request."""

import json

import pytest

from rankyard.runner.api import Job, RankyardError
from rankyard.runner.backends.batch.planning.account import AccountFacts
from rankyard.runner.backends.batch.planning.disk import InputSize
from rankyard.runner.backends.batch.planning.quota import Quota
from rankyard.runner.backends.batch.planning.request import make_plan
from rankyard.runner.backends.batch.planning.uploads import Uploads
from rankyard.runner.backends.plan import Upload
from rankyard.runner.base.units import GIB
from rankyard.runner.jobs.job import BuiltInJob
from rankyard.runner.outputs import RunLimits
from tests.support.account import example_outputs

OUTPUTS = example_outputs(readable=["s3://theirs/data/"])
TOKENISED = {"kind": BuiltInJob, "inputs": {"data": "s3://theirs/data/"}, "prepared": {"data": "recipe"}}


def plan(kind=Job, size=None, quota=None, price=None, **job):
    uploads = Uploads(Upload("code", b""), sizes={"data": size} if size else {})
    return make_plan(kind(**{"command": ["p"]} | job), OUTPUTS, "run-1", uploads, AccountFacts("someone", quota, price))


def container_of(planned):
    (override,) = planned.request["nodeOverrides"]["nodePropertyOverrides"]
    return override["containerOverrides"]


def test_arguments_and_variables_travel_in_the_spec_so_the_request_stays_small():
    planned = plan(command=["p", "", "x" * 9000], environment={"A": "y" * 9000})
    assert len(json.dumps(planned.request["nodeOverrides"])) < 4096
    assert container_of(planned)["command"][-1] == planned.uploads[-1].sha256
    assert json.loads(planned.uploads[-1].content)["command"] == ["p", "", "x" * 9000]


def test_a_node_is_taken_whole_with_a_rank_for_each_gpu():
    needs = {need["type"]: need["value"] for need in container_of(plan(pool="gpu"))["resourceRequirements"]}
    assert needs == {"VCPU": "4", "MEMORY": "14745", "GPU": "1"}
    assert plan(pool="gpu").spec.ranks_per_node == plan().spec.ranks_per_node == 1


def test_a_fraction_of_a_cpu_rounds_up_with_a_notice():
    planned = plan(resources="cpu=0.4")
    assert {"type": "VCPU", "value": "1"} in container_of(planned)["resourceRequirements"]
    assert "cpu 0.4 becomes 1" in planned.summary()


def test_only_the_reserved_code_and_faults_of_the_host_are_retried():
    assert plan().request["retryStrategy"] == {
        "attempts": 3,
        "evaluateOnExit": [
            {"onExitCode": "75", "action": "RETRY"},
            {"onStatusReason": "Host EC2*", "action": "RETRY"},
            {"onStatusReason": "Task failed to start", "action": "RETRY"},
            {"onReason": "AGENT", "action": "RETRY"},
            {"onReason": "*", "action": "EXIT"},
        ],
    }


def test_the_summary_gives_cost_and_limits():
    planned = plan(nodes=4, price=0.5, max_cost=3, timeout="2h")
    assert "$2.00 an hour" in planned.summary() and "at most $3.00, which buys 1h30m" in planned.summary()
    assert (planned.spec.max_cost, planned.request["timeout"]) == (3, {"attemptDurationSeconds": 5520})
    assert "Cost: unknown" in plan().summary()


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({"pool": "gpu", "resources": "memory=16384Mi"}, "g4dn.xlarge in pool gpu can give 14745Mi"),
        ({"nodes": 7}, "Ask for 6 or fewer"),
        ({"resources": "gpu=1"}, "resources.gpu is 1"),
        ({"pool": "gpus"}, "Did you mean gpu"),
        ({"nodes": 3, "quota": Quota(5, "L-1216C47A", "Standard")}, "needs 6 vCPUs.* is 5.*L-1216C47A"),
        ({"max_cost": 5}, "price of a m6i.large is unknown"),
        ({"inputs": {"data": "s3://theirs/data-2/x"}}, "pools.cpu.access.read"),
        ({"inputs": {"data": "s3://theirs/data*"}}, "pools.cpu.access.read"),
        ({"secrets": {"T": "ssm:/other/token"}}, "start with rankyard/dev/"),
        ({"secrets": {"T": "ssm:/rankyard/dev/webhook-ana"}}, "only the controller may read"),
        ({"secrets": {"T": "hunter2"}}, "^secrets.T is not a reference"),
        ({"inputs": {"data": "s3://theirs/data"}, "size": InputSize(300 * GIB)}, "need 300 GiB.*rootVolumeGiB"),
        (TOKENISED | {"pool": "gpu", "size": InputSize(3 * GIB), "prepare_command": "do this"}, "sit idle.*do this"),
    ],
)
def test_what_cannot_run_is_refused(job, expected):
    with pytest.raises(RankyardError, match=expected):
        plan(**job)


def test_prepared_data_goes_to_gpus_and_preparing_divides_the_disk():
    assert plan(**TOKENISED, pool="gpu", size=InputSize(0, 100 * GIB)).spec.inputs["data"].recipe == "recipe"
    big = TOKENISED | {"only_prepares": True, "size": InputSize(500 * GIB, largest_file=GIB)}
    assert plan(**big, nodes=6).spec.only_prepares
    with pytest.raises(RankyardError, match="has room for"):
        plan(**big, nodes=2)


def plan_on(outputs, submitter="someone", **job):
    facts = AccountFacts(submitter, price_per_hour=1.0)
    return make_plan(Job(command=["p"], **job), outputs, "run-1", Uploads(Upload("code", b"")), facts)


def test_the_stacks_limits_are_defaults_that_are_said_and_ceilings_that_are_kept():
    limits = RunLimits(timeout={"default": 3600, "max": 7200}, max_cost={"default": 5, "max": 10})
    limited = OUTPUTS.model_copy(update={"limits": limits})
    planned = plan_on(limited)
    assert (planned.spec.timeout, planned.spec.max_cost) == (3600, 5)
    assert sum("is the stack's default" in notice for notice in planned.notices) == 2
    assert plan_on(limited, timeout="2h", max_cost=10).spec.timeout == 7200
    with pytest.raises(RankyardError, match=r"timeout is 3h, but stack dev allows 2h.*\nmax_cost is \$11.00"):
        plan_on(limited, timeout="3h", max_cost=11)


def test_jobs_and_their_tasks_are_tagged_where_the_stack_allows_it():
    request = plan_on(OUTPUTS.model_copy(update={"tags": {"team": "ml"}}), "arn:aws:sts::1:assumed-role/a/b,c").request
    assert request["propagateTags"] and request["tags"] == {
        "team": "ml",
        "rankyard:project": "rankyard",
        "rankyard:stack": "dev",
        "rankyard:run": "run-1",
        "rankyard:submitter": "arn:aws:sts::1:assumed-role/a/b_c",
    }
