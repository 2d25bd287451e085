"""One prod stack: deployed by 0.1, used, upgraded, and used again. The tests share it, and run in order.

The emulator enforces no IAM, so each recorded call is checked against the policies that were deployed at the time.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import boto3
import pytest

from tests.stack.calls import check_allowed, managed_statements, recorded_calls, role_statements
from tests.stack.projects import Project, built_on, inventory
from tests.support.iam import allows
from tests.support.releases import Environment
from tests.support.rig import ROOT
from tests.upgrade.users import TOKEN, TRAINING, User, check_failed, check_nodes_ran, check_resumed, check_stopped

HARMLESS_STEPS = ("create", "update", "read")
REPLACING_STEPS = ("create-replacement", "replace", "delete-replaced")


def is_harmless(step):
    """Whatever is replaced or deleted does harm, unless it is listed here with a reason."""
    if step["op"] in HARMLESS_STEPS:
        return True
    resource = step.get("oldState", {})
    if step["op"] in REPLACING_STEPS:
        match resource["type"]:
            case "aws:ecs/taskDefinition:TaskDefinition":
                return True  # It cannot be edited, only given a new revision, to which the service rolls over.
            case "aws:s3/bucketObjectv2:BucketObjectv2":
                # The server's code and spec are named by their hashes. The old ones stay, for tasks that still run.
                return resource.get("retainOnDelete", False)
    return False


def changes(project):
    """The steps of a preview, from the engine itself, as the product's own list of them leaves some out."""
    steps = json.loads(project.pulumi("preview", "--json", "--show-replacement-steps"))["steps"]
    return [step for step in steps if step["op"] != "same"]


def described(steps):
    return [f"{step['op']} {step['urn'].rpartition('$')[2]} {step.get('diffReasons', '')}" for step in steps]


def stored_runs(outputs):
    s3, bucket = boto3.client("s3"), outputs["bucket"]
    keys = [found["Key"] for found in s3.list_objects_v2(Bucket=bucket, Prefix="runs/").get("Contents", [])]
    return {key: hashlib.sha256(s3.get_object(Bucket=bucket, Key=key)["Body"].read()).hexdigest() for key in keys}


class Team:
    """Two people on two machines, one with each release, who share the stack as it is now deployed."""

    def __init__(self, project, emulator, old, new, folder):
        self.outputs, self._emulator = project.outputs(), emulator
        self._submitter = managed_statements(self.outputs["submitterPolicyArn"])
        self._job_role = role_statements(self.outputs["pools"]["cpu"]["jobRoleArn"])
        self._earlier_node_calls = len(recorded_calls(emulator, "node"))
        secret = f"/{self.outputs['secretsPrefix'].lstrip('/')}token"
        boto3.client("ssm").put_parameter(Name=secret, Value=TOKEN, Type="SecureString", Overwrite=True)
        self._keys = {}
        self.old, self.new = self._user(old, folder / "old", secret), self._user(new, folder / "new", secret)

    def _user(self, environment, folder, secret):
        key = f"recorded-{folder.parent.name}-{folder.name}"
        shell = {"RANKYARD_STACK": "prod", "AWS_ACCESS_KEY_ID": key, "XDG_STATE_HOME": str(folder / "state")}
        user = User(environment, folder, f"ssm:{secret}", **shell)
        self._keys[user] = key
        return user

    def cancel_a_queued_run(self, user):
        """A new client asks running nodes to stop, so only this makes it end a job through Batch."""
        self._emulator.set_faults(runnable="UNDETERMINED")
        try:
            cancelled = user.json("cancel", user.json("run", "--detach")["id"])
        finally:
            self._emulator.set_faults()
        assert cancelled["state"] == "cancelled"

    def check_calls_of(self, user):
        expected = {"batch:SubmitJob", "batch:TerminateJob", "logs:GetLogEvents", "s3:PutObject", "s3:GetObject"}
        calls = recorded_calls(self._emulator, self._keys[user])
        if user is self.old and "features" in self.outputs:  # Its jobs have no tags, so it may not end them.
            expected.remove(ending := "batch:TerminateJob")
            assert not any(allows({"Statement": self._submitter}, *call) for call in calls if call[0] == ending)
            calls = [call for call in calls if call[0] != ending]
        check_allowed(calls, self._submitter, expected)

    def check_calls_of_nodes(self):
        calls = recorded_calls(self._emulator, "node")[self._earlier_node_calls :]
        check_allowed(calls, self._job_role, {"s3:PutObject", "s3:GetObject", "ssm:GetParameter"})


def side_by_side(*functions):
    """Their results. Most of a job's time is spent waiting."""
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda function: function(), functions))


def day_of_work(user):
    """Four runs on two nodes, each ending in its own way."""
    trained = user.json("train", *TRAINING, "--max-steps=2", "--batch-size=2", "--nodes=2", "--detach")["id"]
    stopped, failed = side_by_side(user.stopped_run, user.failed_run)
    resumed = user.resumed_run(stopped)
    assert user.json("wait", trained)["summary"]["world_size"] == 2
    check_resumed(user, resumed)
    assert user.states()[resumed] == "succeeded"
    return SimpleNamespace(trained=trained, stopped=stopped, failed=failed, resumed=resumed)


def check_can_read(reader, runs):
    states = {runs.trained: "succeeded", runs.stopped: "cancelled", runs.failed: "failed", runs.resumed: "succeeded"}
    assert states.items() <= reader.states().items()
    assert reader.report(runs.trained)["steps"] == 2
    check_stopped(reader, runs.stopped)
    check_failed(reader, runs.failed)
    check_resumed(reader, runs.resumed)


@pytest.fixture(scope="module")
def project(old_source, pulumi_cli, base_image, cpu_image, tmp_path_factory):
    """As a user of 0.1 has it. Its environment is upgraded in place, as the path to the Dockerfiles is an input."""
    folder = tmp_path_factory.mktemp("project")
    environment = Environment(folder / ".venv", old_source)
    environment.rankyard("stack", "init", "--name=rankyard", cwd=folder)
    made = Project(folder, "prod")
    made.environment = environment
    made.configure(
        {
            "defaultPool": "cpu",
            "pools.cpu.image": built_on(base_image),
            "pools.cpu.sharedFolder": True,
            "pools.cpu.environment": {"OMP_NUM_THREADS": "1"},  # The nodes share this machine's cores.
            "pools.gpu.image": built_on(cpu_image),
            "service.image": built_on(cpu_image),
            "service.wait": False,  # The emulator runs no tasks.
        }
    )
    environment.rankyard("stack", "up", "prod", "--yes", cwd=folder)
    assert any("pulumi-language-python" in command for command in environment.importers())
    return made


@pytest.fixture(scope="module")
def before(project, emulator, old, new, tmp_path_factory):
    """The team on 0.1's stack, and their runs."""
    team = Team(project, emulator, old, new, tmp_path_factory.mktemp("before"))
    team.stopped_by_old, team.new_runs = side_by_side(team.old.stopped_run, lambda: day_of_work(team.new))
    team.cancel_a_queued_run(team.new)
    return team


def test_a_new_client_keeps_within_the_old_stacks_policy(before):
    before.check_calls_of(before.new)


def test_new_nodes_keep_within_the_old_stacks_job_role(before, old, new):
    check_nodes_ran(before.new.download(before.new_runs.resumed), new, old)
    before.check_calls_of_nodes()


def test_on_the_old_stack_each_client_reads_the_others_runs(before):
    check_can_read(before.old, before.new_runs)
    check_stopped(before.new, before.stopped_by_old)
    before.check_calls_of(before.old)
    before.check_calls_of(before.new)


@pytest.fixture(scope="module")
def programs(project, tmp_path_factory):
    """Installs today's code in the project. Returns the __main__.py that each release's `stack init` writes."""
    project.environment.install(ROOT)
    fresh = tmp_path_factory.mktemp("fresh")
    project.environment.rankyard("stack", "init", cwd=fresh)
    return {"0.1": (project.folder / "__main__.py").read_text(), "today": (fresh / "__main__.py").read_text()}


@pytest.mark.parametrize("written_by", ["0.1", "today"])
def test_the_upgrade_replaces_and_deletes_nothing_that_matters(project, programs, written_by):
    (project.folder / "__main__.py").write_text(programs[written_by])
    steps = changes(project)

    print(*described(steps), sep="\n")  # pytest's -rP shows them.
    assert any("pulumi-language-python" in command for command in project.environment.importers())
    harmful = described(step for step in steps if not is_harmless(step))
    assert not harmful, "\n".join(["The upgrade would:", *harmful])


@pytest.fixture(scope="module")
def upgrade(before, project, programs):
    """Deploys today's code with the user's old program, and then with today's, if that differs."""
    seen = SimpleNamespace(resources=inventory(), runs=stored_runs(before.outputs), still_to_do=[])
    for program in dict.fromkeys(programs.values()):
        (project.folder / "__main__.py").write_text(program)
        project.environment.rankyard("stack", "up", "prod", "--yes", cwd=project.folder)
        seen.still_to_do += described(changes(project))
    return seen


def test_the_upgrade_is_whole_and_keeps_the_resources_and_the_runs(before, project, upgrade):
    assert upgrade.still_to_do == []
    assert upgrade.resources - inventory() == set()
    assert upgrade.runs and upgrade.runs.items() <= stored_runs(project.outputs()).items()


@pytest.fixture(scope="module")
def after(upgrade, project, emulator, old, new, tmp_path_factory):
    """The team on the upgraded stack, and the runs of the one who still has 0.1."""
    team = Team(project, emulator, old, new, tmp_path_factory.mktemp("after"))
    team.old_runs = day_of_work(team.old)
    return team


def test_an_old_client_keeps_within_the_new_stacks_policy_except_to_cancel(after):
    after.check_calls_of(after.old)


def test_old_nodes_keep_within_the_new_stacks_job_role(after, old, new):
    check_nodes_ran(after.old.download(after.old_runs.resumed), old, new)
    after.check_calls_of_nodes()


def test_a_run_that_was_stopped_before_the_upgrade_resumes_after_it(before, after, old, new):
    check_stopped(after.new, before.stopped_by_old)
    resumed = after.new.resumed_run(before.stopped_by_old)

    check_resumed(after.new, resumed)
    check_resumed(after.old, resumed)


def test_on_the_new_stack_each_client_reads_the_others_runs(after):
    check_can_read(after.new, after.old_runs)
    # Only on a new stack does a new client use all its features, so only these runs hold all that 0.1 must read.
    stopped, failed = side_by_side(after.new.stopped_run, after.new.failed_run)
    assert {stopped: "cancelled", failed: "failed"}.items() <= after.old.states().items()
    check_stopped(after.old, stopped)
    check_failed(after.old, failed)
    after.cancel_a_queued_run(after.new)
    after.check_calls_of(after.old)
    after.check_calls_of(after.new)
    after.check_calls_of_nodes()
