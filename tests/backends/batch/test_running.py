"""Jobs on the emulated Batch, where every node is a container."""

import json
import re
import signal
import subprocess

import boto3
import pytest

from rankyard.runner.api import Target, load_job, open_run, submit
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.support.account import make_stack
from tests.support.jobs import SHARDED_TRAINING, log_text, project, read_until, start, undisturbed_weight
from tests.support.rig import rankyard, wait_until

AWKWARD = ["a b", "$X", ";", "", "Ref::x", "x" * 9000]


@pytest.fixture(scope="module")
def batch_stack(cpu_image, emulator):
    """With NVMe, so that each job works where the last one did."""
    return make_stack(cpu_image, scratch_gib=100)


@pytest.fixture(autouse=True)
def no_faults(batch_stack, emulator):
    yield
    emulator.end_jobs()
    emulator.set_faults()


def test_the_contract_holds_on_every_node(tmp_path, batch_stack):
    s3 = boto3.client("s3")
    s3.put_object(Bucket=batch_stack.bucket, Key="runs/earlier/data/part 1.txt", Body=b"remote")
    boto3.client("secretsmanager").create_secret(Name="rankyard/dev/token", SecretString="hunter2hunter2")
    boto3.client("ssm").put_parameter(Name="/rankyard/dev/other", Value="swordfish-x", Type="SecureString")
    program = """
    import shutil, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    dist.all_reduce(total := torch.ones(1))
    dist.destroy_process_group()
    batches = torch.utils.data.DataLoader(torch.zeros(2, 20_000_000), num_workers=1)  # 80 MB each.
    print("secrets", os.environ["TOKEN"], os.environ["OTHER"])
    (run_dir / f"{rank}.json").write_text(json.dumps({
        "sum": total.item(), "arguments": sys.argv[1:], "batches": len(list(batches)),
        "key": os.environ["AWS_ACCESS_KEY_ID"], "lengths": [len(os.environ["TOKEN"]), len(os.environ["OTHER"])],
        "interfaces": [os.environ[name] for name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include")],
        "local": Path(os.environ["RANKYARD_INPUT_LOCAL"]).read_text(),
        "remote": Path(os.environ["RANKYARD_INPUT_REMOTE"], "part 1.txt").read_text(),
    }))
    """  # noqa: E501
    (tmp_path / "local.txt").write_text("local")
    file = project(
        tmp_path / "p",
        program,
        nodes=2,
        command=["python3", "p.py", *AWKWARD],
        inputs={"local": "../local.txt", "remote": f"s3://{batch_stack.bucket}/runs/earlier/data"},
        secrets={"TOKEN": "secretsmanager:rankyard/dev/token", "OTHER": "ssm:/rankyard/dev/other"},
    )

    done = rankyard("run", "-f", file, "--stack", "dev", "-o", tmp_path / "out")

    assert done.returncode == 0, done.stdout + done.stderr
    for rank in range(2):
        assert json.loads((tmp_path / f"out/{rank}.json").read_text()) == {
            "sum": 2,
            "arguments": AWKWARD,
            "batches": 2,
            "key": f"node-{rank}",
            "lengths": [14, 11],
            "interfaces": ["eth0"] * 3,
            "local": "local",
            "remote": "remote",
        }
        assert done.stdout.count(f"[node {rank} rank {rank}] secrets *** ***") == 1
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=batch_stack.bucket)["Contents"]]
    stored = b"".join(s3.get_object(Bucket=batch_stack.bucket, Key=key)["Body"].read() for key in keys)
    assert b"hunter2" not in stored and b"swordfish" not in stored
    assert rankyard("status", tmp_path / "out").stdout.split()[2] == "succeeded."


def test_a_job_finds_nothing_of_the_last_one_on_a_warm_instance(tmp_path):
    program = """
    scratch = Path(os.environ["RANKYARD_SCRATCH"])
    print("found", sum(1 for _ in scratch.glob("left-*")), "among", len(os.listdir(scratch)))
    (scratch / f"left-{os.environ['RANKYARD_RUN_ID']}").touch()
    """
    for _ in range(2):
        run = submit(load_job(project(tmp_path, program)), Target(stack="dev"))
        assert run.wait(180).state == "succeeded" and "found 0 among 0" in log_text(run)


def test_a_queued_job_that_starts_although_it_was_cancelled_does_not_run_its_program(tmp_path, emulator):
    emulator.set_faults(runnable="UNDETERMINED", lostRace=True)
    run = submit(load_job(project(tmp_path, "print('working')")), Target(stack="dev"))
    run.cancel()
    status = run.wait(180)
    assert (status.state, status.attempt) == ("cancelled", 1) and "Cancelled by" in status.reason
    assert "working" not in log_text(run)


def test_a_last_rank_that_exits_3_fails_the_job_and_shows_its_lines(tmp_path, emulator):
    program = "print('last words of', rank)\nsys.exit(3) if rank == 2 else time.sleep(300)"
    emulator.set_faults(throttle=3)
    done = rankyard("run", "-f", project(tmp_path, program, nodes=3), "--stack", "rankyard/dev")

    assert done.returncode == 3
    assert "Rank 2 on node 2 exited with code 3" in done.stderr and "  | last words of 2" in done.stderr
    run = open_run("last")
    assert len(run.attempts()) == 1

    # As 0.2 stored it with no controller, once Batch has forgotten the job.
    run.record.batch.job_id, run.record.batch.control_plan = "forgotten-by-batch", None
    run.record.created -= 8 * 86400
    run.store.write("run.json", run.record.to_json())
    assert "last words of 2" in rankyard("status", run.id).stdout
    assert rankyard("logs", run.id, "--rank", 2).stdout == "[node 2 rank 2] last words of 2\n"
    run.store.write("attempts/2.json", b"")
    assert "unknown, as attempts/2.json is damaged" in rankyard("status", run.id).stdout


def test_a_node_that_does_not_join_is_named(tmp_path, emulator):
    emulator.set_faults(childDelay=60)
    job = load_job(project(tmp_path, "", nodes=2, join_timeout=3, attempts=5))
    status = submit(job, Target(stack="dev")).wait(180)
    assert (status.failure.kind, status.attempt) == ("join", 2)
    assert "1 of 2 nodes joined" in status.reason and "Missing: node 1" in status.reason


def test_shards_from_plain_torch_save_reach_every_node_after_a_child_dies(tmp_path):
    file = project(tmp_path, SHARDED_TRAINING, nodes=2, environment={"STEPS": "10", "HOLD_AT": "7,0,0"})
    run = submit(load_job(file), Target(stack="dev"))
    wait_until(lambda: newest_step(run.store), 180)
    subprocess.run(["docker", "kill", f"{run.record.batch.job_id}-1-1"], check=True, capture_output=True)

    assert run.wait(240).state == "succeeded"
    assert [(each.first_step, each.failure and each.failure.node) for each in run.attempts()] == [(None, 1), (5, None)]
    assert json.loads(run.read("weight-1.json")) == undisturbed_weight(10, 2)


SAVES_ON_SIGTERM = """
def save(*_):
    folder = run_dir / "checkpoints/step-1"
    folder.mkdir(parents=True)
    (folder / f"DONE.{rank}-of-2").touch()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(300)
"""


def test_ctrl_c_detaches_and_cancel_lets_the_ranks_save(tmp_path):
    client = start("run", "-f", project(tmp_path, SAVES_ON_SIGTERM, nodes=2), "--stack", "dev")
    read_until(client, "ready")
    client.send_signal(signal.SIGINT)
    run = open_run(re.search(r"rankyard cancel (\S+)", client.stdout.read())[1])
    assert (client.wait(), run.status().state) == (130, "running")
    wait_until(lambda: log_text(run).count("ready") == 2)

    assert json.loads(rankyard("cancel", run.id, "--json").stdout)["state"] == "cancelled"
    assert newest_step(run.store) == 1


def test_a_cost_limit_stops_the_run_after_a_checkpoint_with_no_client_attached(tmp_path, batch_stack):
    priced = batch_stack.pools["cpu"].model_copy(update={"price_per_hour": 1800.0})  # Two nodes: $1 a second.
    target = Target(outputs=batch_stack.model_copy(update={"pools": {"cpu": priced}}))
    run = submit(load_job(project(tmp_path, SAVES_ON_SIGTERM, nodes=2, max_cost=50)), target)
    status = run.wait(180)
    assert (status.failure.kind, status.attempt, newest_step(run.store)) == ("cost", 1, 1)
    assert 20 <= status.cost <= 50  # It stops 30 s early, to leave time to save.


def test_a_run_from_this_machine_resumes_on_a_stack(tmp_path):
    program = """
    print("from", os.environ.get("RANKYARD_CHECKPOINT", "nothing").rpartition("/")[2])
    (run_dir / "checkpoints/step-7").mkdir(parents=True, exist_ok=True)
    (run_dir / "checkpoints/step-7/DONE").touch()
    """
    job = load_job(project(tmp_path / "p", program, nodes=2))
    here = submit(job, output=tmp_path / "out")
    here.wait()
    there = submit(job, Target(stack="dev"), resume=here)
    assert there.wait(180).state == "succeeded"
    assert log_text(there).count("from step-7") == 2


def test_docker_runs_one_container_a_node_and_leaves_none_after_ctrl_c(tmp_path, cpu_image):
    program = """
    import shutil, socket
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    seen = [socket.gethostname(), shutil.disk_usage("/dev/shm").total, os.environ.get("AWS_ACCESS_KEY_ID")]
    (run_dir / f"{rank}.json").write_text(json.dumps([*seen, Path(os.environ["RANKYARD_INPUT_DATA"]).read_text()]))
    print("written", flush=True)
    time.sleep(300)
    """
    file = project(tmp_path / "a, b: c", program, nodes=2, image=cpu_image, inputs={"data": "train.yaml"})
    client = start("run", "-f", file, "-b", "docker", "-o", tmp_path / "out", "--pass-credentials")
    read_until(client, "written")
    wait_until(lambda: len(list(tmp_path.glob("out/[01].json"))) == 2)
    client.send_signal(signal.SIGINT)

    assert client.wait(90) == 130
    first, second = (json.loads((tmp_path / f"out/{rank}.json").read_text()) for rank in range(2))
    assert first[0] != second[0] and second[1] > 1 << 29 and second[2:] == ["testing", file.read_text()]
    left = subprocess.check_output("docker ps -a; docker network ls", shell=True, text=True)
    assert open_run(tmp_path / "out").id[-6:] not in left
