"""Faults of the emulated Batch and S3: what is retried, what is kept, and what is said."""

import subprocess

import boto3
import pytest

from rankyard.runner.api import Target, load_job, submit
from tests.support.jobs import log_text, marked_processes, project
from tests.support.rig import rankyard, wait_until

SAVES_ON_SIGTERM = """
def save(*_):
    (run_dir / "slow.bin").write_text("precious")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(300 if attempt == 1 else 0)
"""


@pytest.fixture(autouse=True)
def no_faults(batch_stack, emulator):
    yield
    emulator.end_jobs()
    emulator.set_faults()


def start(folder, program, **job):
    return submit(load_job(project(folder, program, **job)), Target(stack="dev"))


def test_files_in_the_source_are_kept_and_a_bad_name_holds_up_no_other(tmp_path):
    program = """
    for name in ("out/model.bin", "forgotten.bin", run_dir / "logs", run_dir / "x", run_dir / os.fsdecode(b"caf\\xe9")):
        Path(name).write_text("weights")
    """
    (tmp_path / "p/out").mkdir(parents=True)  # The program counts on it.
    file = project(tmp_path / "p", program, artifacts=["out"])
    done = rankyard("run", "-f", file, "--stack", "dev", "-o", tmp_path / "got")

    assert done.returncode == 1 and r"could not store caf\xe9. S3 takes only names in UTF-8" in done.stderr
    kept = ("out/model.bin", "forgotten.bin", "program/logs", "x")
    assert [(tmp_path / "got" / name).read_text() for name in kept] == ["weights"] * 4
    assert "Attempt 1 failed" in (tmp_path / "got/logs/attempt-1/node-0.log").read_text()


def test_a_cancel_waits_for_an_upload_that_takes_longer_than_batch_would_allow(tmp_path, emulator):
    emulator.set_faults(s3={"calls": "PUT .*/slow.bin", "delay": 35})
    run = start(tmp_path, SAVES_ON_SIGTERM)
    wait_until(lambda: "ready" in log_text(run), 120)
    done = rankyard("cancel", run.id)
    assert "cancelled. Cancelled by arn:" in done.stdout and run.read("slow.bin") == b"precious"
    assert run.status().warnings == []


def test_a_job_that_is_ended_in_batchs_own_way_says_what_it_could_not_store(tmp_path, emulator):
    emulator.set_faults(s3={"calls": "PUT .*/slow.bin", "delay": 45})
    run = start(tmp_path, SAVES_ON_SIGTERM)
    wait_until(lambda: "ready" in log_text(run), 120)
    boto3.client("batch").terminate_job(jobId=run.record.batch.job_id, reason="from the console")
    status = run.wait(120)
    assert (status.state, status.attempt) == ("cancelled", 1) and "from the console" in status.reason
    assert status.warnings == ["Node 0 could not store slow.bin. There was no more time to upload."]


def test_a_main_host_that_shuts_down_in_order_is_retried(tmp_path):
    run = start(tmp_path, SAVES_ON_SIGTERM)
    wait_until(lambda: "ready" in log_text(run), 120)
    subprocess.run(["docker", "stop", "-t", "30", f"{run.record.batch.job_id}-0-1"], check=True, capture_output=True)
    status = run.wait(120)
    assert (status.state, status.attempt, run.read("slow.bin")) == ("succeeded", 2, b"precious")


def test_a_child_that_never_starts_is_seen_within_a_minute_and_retried(tmp_path, emulator):
    emulator.set_faults(failedPull="1-1")
    run = start(tmp_path, "", nodes=2)
    assert run.wait(240).state == "succeeded"
    first = run.attempts()[0]
    assert (first.failure.kind, first.failure.node) == ("join", 1) and first.seconds < 60
    assert "CannotPullContainerError" in first.failure.message


@pytest.mark.parametrize(
    "fault",
    [
        {"failedPull": "0-1"},
        {"s3": {"calls": "GET .*/blobs/[0-9a-f]{64}", "errors": 5}},  # All the tries of the bootstrap.
        {"s3": {"calls": "GET .*/blobs/data", "errors": 6}},  # All those of the supervisor.
    ],
    ids=["pull", "bootstrap", "input"],
)
def test_a_start_that_fails_for_a_passing_reason_is_retried(tmp_path, batch_stack, emulator, fault):
    boto3.client("s3").put_object(Bucket=batch_stack.bucket, Key="blobs/data", Body=b"text")
    emulator.set_faults(**fault)
    status = start(tmp_path, "", inputs={"data": f"s3://{batch_stack.bucket}/blobs/data"}).wait(240)
    assert (status.state, status.attempt) == ("succeeded", 2)


def test_a_retry_on_the_instance_whose_gpu_failed_stops_and_says_so(tmp_path):
    """All these nodes share one machine, and so are always given the same instance."""
    run = start(tmp_path, "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')")
    status = run.wait(180)
    assert [each.failure.kind for each in run.attempts()] == ["gpu", "faulty_host"]
    assert "Terminate that instance" in status.reason and run.attempts()[1].launched is None


def test_a_killed_scheduler_leaves_no_container_or_network(tmp_path, cpu_image, monkeypatch):
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    job = load_job(project(tmp_path / "p", "print('ready'); time.sleep(300)", nodes=2, image=cpu_image))
    run = submit(job, Target("docker"), output=tmp_path / "out")
    wait_until(lambda: log_text(run).count("ready") == 2, 120)
    next(
        each for each in marked_processes(str(tmp_path)) if "rankyard.runner.backends.local.scheduler" in each.cmdline()
    ).kill()
    assert run.wait(120).state == "failed"
    assert run.id[-6:] not in subprocess.check_output("docker ps -a; docker network ls", shell=True, text=True)
