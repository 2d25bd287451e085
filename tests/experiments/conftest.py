import json
import os
import time
from dataclasses import replace
from unittest import mock

import boto3
import pytest

from rankyard.components.iam.policies import Account
from rankyard.runner.api import Job, Target, submit
from rankyard.runner.contract.control.ledger import Ledger, Outcome
from rankyard.runner.contract.control.plan import plans_folder
from rankyard.runner.contract.run import checkpoints
from rankyard.runner.contract.storage.stores import S3Store, node_client
from rankyard.runner.controller.clients import client_without_retries
from rankyard.runner.controller.handler import handle
from rankyard.runner.outputs import ServiceOutputs, ServiceVersion
from tests.support.account import make_stack, publish, with_controller


class StillStack:
    """A stack whose jobs stay queued until a test ends them, and whose controller runs when a test says so."""

    def __init__(self):
        self.outputs = with_controller(make_stack(price_per_hour=2.0, boot_seconds=0))
        self.account = Account(self.outputs.account, self.outputs.region)
        self.bucket = S3Store(f"s3://{self.outputs.bucket}", boto3.client("s3"))

    def reset(self):
        self.bucket.delete_many(list(self.bucket.list()))
        publish(self.outputs)

    @property
    def target(self):
        return Target(stack="dev")

    def serve(self, model, previous=None):
        names = dict.fromkeys(("cluster", "name", "task_definition", "task_role_arn"), "service")
        versions = {"version": model, "previous_version": previous}
        versions = {key: each and ServiceVersion(model=each, image="image") for key, each in versions.items()}
        service = ServiceOutputs(results_prefix=f"{self.bucket.address}/results/", **names, **versions)
        publish(self.outputs.model_copy(update={"service": service}))

    def queued(self, name="job", after=(), **job):
        return submit(Job(command=["true"], name=name, **job), self.target, after=after)

    def finished(self, name="job", **job):
        return self.finish(self.queued(name, **job))

    def finish(self, run, failure=None, hours=1, loss=0.5, **record):
        """It leaves a summary, a model, a checkpoint, and a file that only looks like one."""

        def end(ledger):
            for entry in ledger.jobs:
                entry.spans = [[time.time() - 3600 * hours, None]]
                entry.end("failed" if failure else "succeeded", failure, time.time())
            ledger.outcome = Outcome(1, failure)

        for name in ("model/config.json", "model/model.safetensors", "checkpoints/step-1/DONE", "final.ckpt"):
            run.store.write(name, b"{}")
        step = checkpoints.manifest("checkpoints/step-1/", 1, {"DONE": ""}, node=0, nodes=1, attempt=1, in_source=False)
        run.store.write(*step)
        run.store.write("summary.json", json.dumps({"eval": {"loss": loss}}).encode())
        run.store.write("run.json", replace(run.record, **record).to_json())
        Ledger.update(run.store, end)
        self.reconcile()
        return run

    def reconcile(self):
        with mock.patch.dict(os.environ, RANKYARD_PLANS=f"{self.bucket.address}/{plans_folder('rankyard', 'dev')}"):
            handle({}, None)


@pytest.fixture(scope="module")
def _still_stack(emulator):
    emulator.set_faults(runnable="UNDETERMINED")
    yield StillStack()
    for cached in (node_client, client_without_retries):  # The controller's, which know this module's emulator.
        cached.cache_clear()


@pytest.fixture
def stack(_still_stack):
    """With an empty bucket."""
    _still_stack.reset()
    return _still_stack
