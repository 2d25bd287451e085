"""Train in dev, promote the model to prod in another region, and try a change on a pull request's own stack.

On AWS this costs money, and dev and prod are still there at the end: prod serves the model on a GPU instance.

export PULUMI_CONFIG_PASSPHRASE=...
python examples/dev_to_prod.py --data examples/demo.txt
"""

import argparse
import json
import secrets
from pathlib import Path

import boto3

from rankyard.runner.api import Target, delete_run, submit, train_job
from rankyard.runner.stack import Stack, deploy_model, init_project

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data", required=True, help="Text to train on.")
parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--dir", default="rankyard-example", type=Path, help="A new folder for the Pulumi project.")
parser.add_argument("--region", default="us-east-1")
parser.add_argument("--prod-region", default="eu-west-1")
parser.add_argument("--settings", default={}, type=json.loads, help='More settings: {"dev": {"KEY": VALUE}}')
arguments = parser.parse_args()
TOKEN = "/rankyard-example/token"


def deploy(name, settings):
    stack = Stack(name, arguments.dir, progress=print)
    for path, value in (settings | arguments.settings.get(name, {})).items():
        stack.set_config(path, value)
    return stack, Target(outputs=stack.up())


def train(target):
    job = train_job(arguments.data, task="mlm", model=arguments.model, max_steps=30, target=target)
    run = submit(job.replace(nodes=2, pool="cpu"), target)
    status = run.wait(on_line=print, on_queued=print)
    if status.state != "succeeded":
        raise SystemExit(f"Run {run.id} {status.state}: {status.reason}")
    return run


init_project(arguments.dir, name="rankyard-example", region=arguments.region)
ssm = boto3.client("ssm", arguments.prod_region)
ssm.put_parameter(Name=TOKEN, Value=secrets.token_urlsafe(), Type="SecureString", Overwrite=True)
_, dev = deploy("dev", {})
prod, _ = deploy("prod", {"aws:region": arguments.prod_region, "service.token": f"ssm:{TOKEN}"})

run = train(dev)
service = deploy_model(prod, run.id, source=dev)
delete_run(run)  # prod has its own copy.

settings = {"network": dev.stack_outputs.network, "deleteData": True}
pull_request = Stack.create("pr-7", like="dev", settings=settings, folder=arguments.dir, progress=print)
try:
    train(Target(outputs=pull_request.up()))
finally:
    pull_request.destroy(remove=True, force=True)

print(f"prod serves {service.version.model} at {service.url}, to those with the token in {TOKEN}.")
print(f"To stop paying, in {arguments.dir}: set protect to false for prod, run `rankyard stack up prod`,")
print("and then `rankyard stack destroy` for prod and for dev.")
