"""A day's work on a stack, in containers, with the controller's own bundle and no client."""

import json
import os
import shutil

import boto3
import pytest
import torch

from rankyard.components.iam.controller_policy import controller_statements
from rankyard.components.iam.policies import Account
from rankyard.components.iam.user_policies import submitter_statements
from rankyard.runner.api import Target, open_run, open_sweep
from rankyard.runner.contract.storage.stores import S3Store
from tests.stack.calls import check_allowed, recorded_calls
from tests.support.account import make_stack
from tests.support.bert import RunFolder
from tests.support.jobs import log_text, read_until, start
from tests.support.rig import rankyard, wait_until

PERSON = {"AWS_ACCESS_KEY_ID": "recorded-person", "RANKYARD_STACK": "dev"}


def submit_and_kill(*arguments):
    """Returns the id. The client is killed as soon as it begins to follow."""
    client = start(*arguments, "--notify=webhook", env=os.environ | PERSON)
    said = read_until(client, "Queued.")
    client.kill()
    client.communicate()
    return next(line.split()[1] for line in said.splitlines() if line.startswith(("Run ", "Sweep "))).rstrip(":")


def a_day_of_experiments(emulator, image, webhook, folder, model, data, unlabelled, training):
    """Returns the sweep. `training` are the flags of its trials, which sweep the learning rate."""
    stack = make_stack(image, tended=True, price_per_hour=3.6, boot_seconds=10)
    emulator.set_faults(minute=10, capacity={"dev-cpu": 0})
    boto3.client("ssm").put_parameter(Name="/rankyard/dev/webhook", Value=webhook.url, Type="SecureString")
    bucket, data = S3Store(f"s3://{stack.bucket}", boto3.client("s3")), shutil.copy(data, folder)

    of_data = ["--task=classify", f"--data={data}", f"--model={model}"]
    prepare = submit_and_kill("prepare", *of_data)
    sweep = submit_and_kill("train", *of_data, *training, f"--after={prepare}", "--max-cost=20")
    predict = submit_and_kill("predict", f"--data={unlabelled}", f"--model={sweep}", "--pool=spare")
    assert not bucket.list("prepared/")
    os.remove(data)
    emulator.set_faults(minute=10)
    wait_until(lambda: len(webhook.received) >= 3 and not bucket.list("control/"), 1500, "the last outcome")

    heard = [(message["id"], message["state"]) for message in webhook.received]
    assert heard == [(prepare, "succeeded"), (sweep, "succeeded"), (predict, "succeeded")]
    assert all(message["cost"] > 0 for message in webhook.received)
    sweep = open_sweep(sweep)
    best = max(sweep.trials(), key=lambda trial: trial.metric().value)
    assert sweep.winner().id == best.id == webhook.received[1]["winner"]["id"] and len(sweep.trials()) == 3
    assert webhook.received[1]["metric"] == {"name": "eval/accuracy", "value": best.metric().value, "ranks": None}
    assert all("Input data: 1 of 1 files are already prepared" in log_text(trial) for trial in sweep.trials())
    assert open_run(predict).read("predictions.jsonl")
    assert not [name for name in bucket.list() if b"hush" in bucket.read(name) and name.endswith(".json")]

    # A teammate, who has none of these files, runs the winner's trial alone.
    elsewhere = PERSON | {"XDG_STATE_HOME": str(folder / "state"), "XDG_CACHE_HOME": str(folder / "cache")}
    alone = rankyard("rerun", best.id, f"--output={folder}/alone", "--json", env=elsewhere, timeout=900)
    assert alone.returncode == 0, alone.stderr
    assert open_run(json.loads(alone.stdout)["id"], Target(stack="dev")).record.sweep is None
    weights = [RunFolder(each).weights() for each in (folder / "alone", best.download(folder / "winner"))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    account = Account(stack.account, stack.region)
    assert emulator.lambda_errors() == []
    policy = controller_statements(stack, [], account)
    check_allowed(recorded_calls(emulator, "recorded-lambda"), policy, {"batch:SubmitJob", "ssm:GetParameter"})
    policy = submitter_statements(stack, account, [])
    check_allowed(recorded_calls(emulator, "recorded-person"), policy, {"batch:SubmitJob"})
    return sweep


@pytest.mark.timeout(1800)
def test_prepare_a_sweep_and_predict_finish_by_themselves(cpu_image, emulator, webhook, tiny, topics, tmp_path):
    training = ["--sweep=learning-rate=1e-7,3e-3,1e-6", "--max-steps=100", "--eval-split=0.2"]
    sweep = a_day_of_experiments(emulator, cpu_image, webhook, tmp_path, tiny, topics, topics, training)
    assert sweep.winner().id == sweep.record.trials[1].id
