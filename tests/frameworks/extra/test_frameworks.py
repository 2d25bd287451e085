"""Each framework works as one job on two nodes, on this machine and on the emulated Batch."""

import re

import pytest

from rankyard.runner.api import load_job, submit
from rankyard.runner.contract.run.checkpoints import newest_step
from rankyard.runner.project.scaffold import initialise
from tests.frameworks.running import PROGRAMS, assert_collectives_ended, assert_one_training, output_of, start
from tests.support.jobs import supervisor
from tests.support.rig import wait_until

LIGHTNING = ["python3", "lightning_fit.py", "--nodes=$(RANKYARD_NODES)", "--ckpt=$(RANKYARD_CHECKPOINT)"]
COMMANDS = {
    "trainer": ["python3", "trainer.py"],
    "accelerator": ["python3", "accelerated.py"],
    "accelerate-launch": ["accelerate", "launch", "accelerated.py"],
    "torchrun": ["torchrun", "accelerated.py"],
    "tensorflow": ["python3", "tf_all_reduce.py"],
    "jax": ["python3", "jax_fit.py"],
}
ADS = """
kind: distributed
spec:
  cluster: {kind: %s, spec: {main: {replicas: 1}, worker: {replicas: 1}, %s}}
  runtime: {spec: {entryPoint: %s}}
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_two_nodes_make_one_training(tmp_path, target, name):
    assert_one_training(output_of(start(tmp_path, *COMMANDS[name], target=target)), nodes=2, processes=2)


@pytest.mark.parametrize("command", ["python3 collectives.py", "mpicc collectives.c -o c$RANK && ./c$RANK"])
def test_collectives_end(tmp_path, target, command):
    text = output_of(start(tmp_path, "sh", "-c", command, target=target, ranks_per_node=2))
    assert_collectives_ended(text, size=4, sharing=2 if target.stack else 1)


def test_lightning_trains_as_one_and_a_retry_continues_from_its_checkpoint(tmp_path, target, request, monkeypatch):
    monkeypatch.setenv("TEST_MARK", str(tmp_path))
    settings = {"target": target, "attempts": 2}
    run = start(tmp_path, *LIGHTNING, "--wait-in-epoch=2", **settings)
    wait_until(lambda: newest_step(run.store) == 4 or run.status().state == "failed", 300, "the second checkpoint")

    if target.stack:
        request.getfixturevalue("emulator").set_faults(loseHost=f"{run.record.batch.job_id}#0")
    else:
        supervisor(str(tmp_path), 1).kill()

    text = output_of(run)
    retry = "\n".join(line.text for line in run.logs(node=1, attempt=2))
    assert re.findall(r"epoch (\d) starts at step (\d)", retry) == [("2", "4"), ("3", "6")]
    assert_one_training(text, nodes=2, processes=2)
    assert any(name.endswith("epoch=3-step=8.ckpt") for name in run.store.list())


def test_a_lora_adapter_is_trained_as_one_and_opens_in_a_later_job(tmp_path, target):
    from transformers import GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)).save_pretrained(tmp_path / "gpt")
    mounts = {"base": str(tmp_path / "gpt")}
    run = start(tmp_path / "first", "python3", "lora.py", target=target, mounts=mounts)
    assert_one_training(text := output_of(run), nodes=2, processes=2)
    assert b'"base_model_name_or_path": "base"' in run.read("out/adapter_config.json") and not run.status().warnings

    mounts["adapter"] = f"{run.id}/out"
    later = start(tmp_path / "later", "python3", "lora.py", "adapter", target=target, mounts=mounts, nodes=1)
    assert f"opened {re.search(r'rows: (.+)', text)[1]}" in output_of(later)


@pytest.mark.parametrize(
    "command",
    [
        "python3 lightning_fit.py --nodes=1 --strategy=auto",
        "accelerate launch --num_processes=1 accelerated.py",
        "python3 -c 'import accelerate, runpy; accelerate.PartialState(); runpy.run_path(\"accelerated.py\")'",
    ],
    ids=["lightning", "accelerate-launch", "partial-state"],
)
def test_nodes_that_a_framework_leaves_apart_never_succeed_apart(tmp_path, command):
    run = start(tmp_path, "sh", "-c", command)
    status = run.wait(300)
    print(status.reason, *run.logs(), sep="\n")
    if status.state == "succeeded":
        assert_one_training(output_of(run), nodes=2, processes=2)
    else:
        assert status.failure.kind == "alone"


def test_parameter_servers_hold_the_weights_and_stop_with_the_chief(tmp_path, target):
    run = start(tmp_path, "python3", "tf_servers.py", target=target, ranks_per_node=2, parameter_servers=1)
    assert "[node 0] learnt 2.00 on /job:ps/" in output_of(run)


def test_dask_mpi_computes_on_the_other_node(tmp_path, target):
    text = output_of(start(tmp_path, "python3", "dask_under_mpi.py", target=target, ranks_per_node=2))
    assert "[node 0] total 5050 on nodes ['1']" in text


def converted(folder, target, kind, program, more=""):
    (folder / program).write_text((PROGRAMS / program).read_text())
    (folder / "ads.yaml").write_text(ADS % (kind, more, program))
    initialise(folder, sources=[folder / "ads.yaml"])
    job = load_job(folder / "train.yaml").model_copy(update={"image": None})  # The pool's has the frameworks.
    return submit(job.replace(attempts=1, stall_timeout=120), target, output=folder / "runs/1")


def test_a_dask_job_from_ads_runs(tmp_path, target):
    output_of(run := converted(tmp_path, target, "dask", "dask_from_ads.py"))
    assert run.read("result.txt") == b"5050 on nodes ['0', '1']"


def test_a_tensorflow_job_from_ads_runs(tmp_path, target):
    text = output_of(converted(tmp_path, target, "TENSORFLOW", "tf_all_reduce.py"))
    assert_one_training(text, nodes=2, processes=2)


def test_a_job_with_parameter_servers_from_ads_runs(tmp_path, target):
    run = converted(tmp_path, target, "TENSORFLOW", "tf_servers.py", "ps: {replicas: 1}")
    assert "[node 0] learnt 2.00 on /job:ps/" in output_of(run)
