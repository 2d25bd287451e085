"""Create a stack, train BERT on two nodes, fetch the model, and destroy the stack. On AWS this costs money.

export PULUMI_CONFIG_PASSPHRASE=...
python examples/train_on_a_new_stack.py --data examples/demo.txt --output runs/example
"""

import argparse
from pathlib import Path

from rankyard.runner.api import Target, submit, train_job
from rankyard.runner.stack import Stack, init_project

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data", required=True, help="Text to train on.")
parser.add_argument("--output", required=True, type=Path, help="The folder that the run is fetched to.")
parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--dir", default="rankyard-example", type=Path, help="A new folder for the Pulumi project.")
parser.add_argument("--region", default="us-east-1")
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="A setting of the stack.")
arguments = parser.parse_args()

# The project stays on disk, so that `rankyard stack destroy dev --dir ...` can clean up if this script is killed.
init_project(arguments.dir, name="rankyard-example", region=arguments.region)
stack = Stack("dev", arguments.dir, progress=print)
for setting in ["deleteData=true", *arguments.set]:
    stack.set_config(*setting.split("=", 1))

try:
    target = Target(outputs=stack.up())
    job = train_job(arguments.data, task="mlm", model=arguments.model, max_steps=30, target=target)
    run = submit(job.replace(nodes=2, pool="cpu"), target)
    status = run.wait(on_line=print, on_queued=print)
    run.download(arguments.output)
finally:
    stack.destroy(force=True)

if status.state != "succeeded":
    raise SystemExit(f"Run {run.id} {status.state}: {status.reason}")
print(f"The model is in {arguments.output / 'model'}")
