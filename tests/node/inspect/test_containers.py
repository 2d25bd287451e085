"""Looking into a run in Docker, and into runs on the emulator's Batch, where each call is checked against a policy."""

import json
import os
import re

import boto3
import pytest

from rankyard import components as ry
from rankyard.components.iam.policies import Account
from rankyard.components.iam.shell_policy import shell_statements
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.api import RankyardError, Target, load_job, submit
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.account import make_stack
from tests.support.commands import rankyard_here
from tests.support.iam import allows
from tests.support.jobs import project
from tests.support.pulumi_mocks import ACCOUNT, REGION, ZONES, deploy
from tests.support.rig import ROOT, rankyard, wait_until
from tests.support.terminal import Terminal, use_a_shell

SECRET, POLICY = "s3cr3t-value", f"arn:aws:iam::{ACCOUNT}:policy/dev-cpu-shell"
PROGRAM = """
def hangs_here():
    print("step 3/10")
    time.sleep(900)
hangs_here()
"""


def at_work(run, nodes):
    def has_all():
        usage = run.usage()
        assert not run.status(explain=False).finished, run.status()
        return usage.progress and sum(each.ranks_run for each in usage.nodes.values()) == nodes and usage

    return wait_until(has_all, 300, "every node's ranks")


def where_they_hang(run):
    return wait_until(lambda: [(each.node, each.rank) for each in run.tracebacks() if "in hangs_here" in each.text])


def test_in_docker_a_node_has_its_own_readings_its_stacks_and_a_shell(cpu_image, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    settings = {"image": cpu_image, "secrets": {"TOKEN": "ssm:/token"}, "resources": "memory=1Gi,gpu=0"}
    job = load_job(project(tmp_path / "source", PROGRAM, nodes=2, **settings))
    run = submit(job, Target(backend="docker"), output=tmp_path / "out")
    try:
        second = at_work(run, 2).nodes[1]
        assert 10 << 20 < second.memory < second.memory_total == 1 << 30 and second.cpu is not None
        with Terminal("shell", run.id, "--node", 1) as terminal:
            use_a_shell(terminal, expected_rank=1)
        done = rankyard("shell", run.id, "--", "sh", "-c", "cat; echo $RANK >&2; exit 4", input="piped\n")
        assert (done.returncode, done.stdout, done.stderr) == (4, "piped\n", "0\n")
        assert where_they_hang(run) == [(0, 0), (1, 1)]
    finally:
        run.cancel()
        run.wait(120)


@pytest.fixture(scope="module")
def stack(cpu_image, emulator):
    boto3.client("ssm").put_parameter(Name="/rankyard/dev/token", Value=SECRET, Type="SecureString")
    return make_stack(cpu_image, tended=True, shell_policy_arn=POLICY)


@pytest.fixture(scope="module")
def runs(stack, tmp_path_factory):
    """A plain run and one on Spot, each of two nodes."""
    job = load_job(
        project(tmp_path_factory.mktemp("job"), PROGRAM, nodes=2, secrets={"TOKEN": "ssm:/rankyard/dev/token"})
    )
    started = {pool: submit(job.replace(pool=pool), Target(stack="dev")) for pool in ("cpu", "spot")}
    try:
        for run in started.values():
            at_work(run, 2)
        yield started
    finally:
        for run in started.values():
            run.cancel()


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setenv("PATH", str(ROOT / "tests/support"), prepend=os.pathsep)


def test_on_batch_a_shell_in_a_terminal_has_a_ranks_secrets_and_gives_its_exit_code(runs, plugin):
    with Terminal("shell", runs["cpu"].id, "--node", 1) as terminal:
        terminal.expect(r"Starting session[\s\S]*[$#] ")
        use_a_shell(terminal, expected_rank=1)


def test_a_command_reaches_the_job_of_that_node_of_a_spot_run(runs, plugin, monkeypatch):
    command = ["sh", "-c", 'read -r line; echo "$line $RANKYARD_NODE $0"; exit 5', "it's"]
    done = rankyard("shell", runs["spot"].id, "--node", 1, "--json", "--", *command, input="piped\n")
    result = json.loads(done.stdout)
    assert done.returncode == result["exit_code"] == 5 and result["output"].endswith("piped 1 it's\n")
    assert "session" not in result["output"]
    monkeypatch.setenv("PLUGIN_VERSION", "1.2.463.0")
    assert runs["spot"].shell(["printenv", "RANKYARD_NODE"], capture=True).output.strip() == "0"


def test_a_command_whose_end_the_node_never_heard_of_is_no_success(runs, plugin):
    done = rankyard_here("shell", runs["cpu"].id, "--", "sh", "-c", "kill -9 $PPID")
    assert done.returncode == 255 and "did not say how that ended" in done.stderr


def test_whatever_a_shell_lacks_is_named(runs, emulator, monkeypatch, tmp_path):
    run = runs["cpu"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RankyardError, match="needs AWS's session-manager-plugin, which is not on your PATH"):
        run.shell()
    monkeypatch.undo()
    monkeypatch.setenv("PATH", str(ROOT / "tests/support"), prepend=os.pathsep)
    try:
        for code, advice in (("AccessDeniedException", POLICY), ("TargetNotConnectedException", "ssmmessages")):
            emulator.set_faults(executeCommand=code)
            with pytest.raises(RankyardError, match=advice):
                run.shell()
    finally:
        emulator.set_faults()
    monkeypatch.delitem(run.record.batch.pool, "shellPolicyArn")
    with pytest.raises(RankyardError, match=r"Set pools\.cpu\.shell to true, run `rankyard stack up`"):
        run.shell()


def test_status_and_tracebacks_need_only_the_submitters_policy(runs, stack, emulator):
    for run in runs.values():
        done = rankyard("status", run.id, "--tracebacks", env={"AWS_ACCESS_KEY_ID": "recorded-submitter"})
        assert "step 3 of 10" in done.stdout and re.search(r"^1 +\d+% ", done.stdout, re.MULTILINE), done.stderr
        assert re.findall(r"\[node (\d) rank \d\].*\n.*\n.* in hangs_here", done.stdout) == ["0", "1"]
    submitter = submitter_statements(stack, Account(ACCOUNT, REGION), [])
    check_allowed(recorded_calls(emulator, "recorded-submitter"), submitter, {"s3:PutObject"})


def test_a_shell_needs_its_own_pools_policy_and_no_more(runs, stack, emulator, plugin):
    done = rankyard("shell", runs["cpu"].id, "--force", "--", "true", env={"AWS_ACCESS_KEY_ID": "recorded-shell"})
    assert done.returncode == 0, done.stderr
    calls, submitter = (
        recorded_calls(emulator, "recorded-shell"),
        submitter_statements(stack, Account(ACCOUNT, REGION), []),
    )

    def policy_of(pool):
        found = boto3.client("batch").describe_compute_environments(computeEnvironments=[f"dev-{pool}"])
        return shell_statements(found["computeEnvironments"][0]["ecsClusterArn"])

    check_allowed(calls, submitter + policy_of("cpu"), {"ecs:ExecuteCommand", "ecs:DescribeTasks"})
    others = {"Statement": submitter + policy_of("spot")}
    assert not any(allows(others, *call) for call in calls if call[0].startswith("ecs:"))


def test_the_nodes_need_no_new_right_and_put_no_secret_in_the_bucket(runs, stack, emulator):
    def pool():
        wiring = {"vpc_id": "vpc-1", "subnets": {ZONES[0]: "subnet-1"}, "image": "image", "log_group": "logs"}
        settings = ry.PoolSettings(instance_type="m6i.large")
        ry.BatchPool("cpu", settings, bucket=stack.bucket, secrets_prefix=stack.secrets_prefix, **wiring)

    calls = recorded_calls(emulator, "node")
    check_allowed(calls, deploy(pool).one("RolePolicy").json("policy")["Statement"], {"s3:PutObject"})
    for run in runs.values():
        names = run.store.list()
        assert "rankyard-usage.json" in names
        assert [name for name in names if SECRET.encode() in run.read(name)] == []
