"""The checks of this machine, and the probe."""

import json
import runpy
import subprocess
from pathlib import Path

import boto3
import pytest

from rankyard.runner.checks import machine, probe
from rankyard.runner.checks.readings import all_reduce_findings, node_findings
from rankyard.runner.jobs.job import Job
from rankyard.runner.runs.find import open_run
from rankyard.runner.target import Target
from tests.images.leftovers import remove_images
from tests.support.account import example_outputs
from tests.support.rig import rankyard, wait_until

MEASURED = {"library": "NCCL", "correct": True, "ranks": 2, "latency": 0.00005, "bytes": 2**28, "seconds": 0.125}


@pytest.mark.slow
def test_this_machine_with_a_probe(tmp_path):
    done = rankyard("check", "--probe", "--json", cwd=tmp_path)
    found = {each["name"]: each for each in json.loads(done.stdout)["findings"]}
    assert done.returncode == 0, done.stdout
    assert {"MPI", "torch", "GPUs", "Docker", "Disk", "Free disk", "Interface"} <= found.keys()
    assert found["MPI"]["result"] == found["All-reduce"]["result"] == "pass"
    assert "the right sum over 2 rank(s)" in found["All-reduce"]["detail"]
    assert list(tmp_path.iterdir()) == []


def test_a_driver_that_torch_cannot_use_or_that_is_broken(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [machine.check_gpus(wanted, 0).result for wanted in (0, 1)] == ["warn", "fail"]
    assert "not on PATH" in machine.check_docker(needed=False).detail
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 15360 MiB, 580.1'\n")
    tool.chmod(0o755)
    assert machine.check_gpus(1, 1).result == "pass" and "torch sees none" in machine.check_gpus(1, 0).detail
    tool.write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    assert "version mismatch" in machine.check_gpus(0, 0).detail


def test_the_probe_on_batch_in_an_image_with_no_torch(batch_stack, cpu_image, tmp_path, capfd, request):
    request.addfinalizer(lambda: remove_images(batch_stack.registry))
    image = f"{batch_stack.registry}:no-torch"
    dockerfile = f'FROM {cpu_image}\nRUN rm -r $(python3 -c "import site; print(site.getsitepackages()[0])")/torch'
    subprocess.run(["docker", "build", "-qt", image, "-"], input=dockerfile, text=True, check=True)
    subprocess.run(["docker", "push", "-q", image], check=True)
    data = f"s3://{batch_stack.bucket}/blobs/data"
    boto3.client("s3").put_object(Bucket=batch_stack.bucket, Key="blobs/data/part-0", Body=b"text")
    pool = batch_stack.pools["cpu"].model_copy(update={"price_per_hour": 0.6})
    target = Target(outputs=batch_stack.model_copy(update={"pools": {"cpu": pool}}))

    job = Job(command=["true"], image=image, inputs={"good": data, "bad": f"{data}-typo"})
    found = {each.name: each for each in probe.probe(job, target)}
    assert "2 x m6i.large, at $1.20 an hour, so about $0.20" in capfd.readouterr().err
    assert [name for name, each in found.items() if each.result == "fail"] == ["Input bad"], found
    assert found["Input good"].result == "pass"
    assert found["Shared memory"].detail == "Each node has 2 GiB."
    assert found["Interface"].detail == "Each node has its ranks on eth0."
    assert found["All-reduce"].detail.startswith("Open MPI gave the right sum over 2 rank(s).")
    assert found["Transport"].detail == "Open MPI uses TCP."


def test_a_probe_that_never_starts_is_cancelled_with_the_reason(batch_stack, emulator, monkeypatch):
    monkeypatch.setattr(probe, "_WAITING_SECONDS", 5)
    emulator.set_faults(runnable="CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY - none left")
    try:
        (finding,) = probe.probe(Job(command=["true"], pool="gpu"), Target(outputs=batch_stack))
        assert finding.result == "fail" and "no spare g4dn.xlarge" in finding.remedy
        wait_until(lambda: open_run(finding.detail.split()[0]).status().state == "cancelled")
    finally:
        emulator.set_faults()


@pytest.mark.parametrize(
    ("log", "result"),
    [
        ("NCCL INFO NET/OFI Selected provider is efa, fabric is efa\nNCCL INFO Using network Libfabric", "pass"),
        ("NCCL INFO NET/OFI Selected Provider is tcp (found 1 nics)\nNCCL INFO Using network AWS Libfabric", "warn"),
        ("NCCL WARN NET/OFI aws-ofi-nccl initialization failed\nNCCL INFO Using network Socket", "warn"),
        ("", "unknown"),
    ],
)
def test_an_efa_pool_that_falls_back_to_tcp(log, result, monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "RANKYARD_RUN_DIR"):
        monkeypatch.setenv(name, "1")
    program = runpy.run_path(str(Path(probe.__file__).with_name("probe_program") / "probe.py"))
    pool = example_outputs().pools["gpu"]
    pool = pool.model_copy(update={"node": pool.node.model_copy(update={"efa_interfaces": 1})})
    speed, transport = all_reduce_findings(MEASURED | {"transport": program["nccl_transport"](log)}, 2, pool)
    assert "Latency 0.05 ms, bandwidth 2 GiB/s" in speed.detail and transport.result == result


def test_a_wrong_sum_and_a_missing_gpu_fail():
    pool = example_outputs().pools["gpu"]
    assert next(all_reduce_findings(MEASURED | {"transport": "TCP", "correct": False}, 2, pool)).result == "fail"
    node = {"gpus": [["Tesla T4", "580.1"]], "free_disk": 2**40, "shared_memory": 2**26, "interface": "eth0"}
    found = {each.name: each for each in node_findings({0: node, 1: node | {"gpus": []}}, Job(command=["true"]), pool)}
    assert found["GPUs"].detail == "Node 0 has 1 x Tesla T4, driver 580.1. Node 1 has no GPU. Each should have 1."
    assert (found["GPUs"].result, found["Shared memory"].result) == ("fail", "warn")
