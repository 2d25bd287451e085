"""`make demo-stack`: deploy a stack on the emulator, train BERT on two nodes, lose one, and destroy the stack."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from rankyard.runner.api import Target, open_run
from rankyard.runner.contract.run.checkpoints import newest_step
from tests.stack.projects import built_on, inventory
from tests.support import docker
from tests.support.rig import ROOT, leave_aws, pulumi_variables, started_emulator, wait_until

INTRODUCTION = """\
Real:     Pulumi's engine, rankyard's program and command, the image, Open MPI and the training.
Emulated: AWS. It is moto on this machine, with a Batch whose nodes are containers with no GPU.
Your AWS credentials and your Pulumi login are not used, and nothing is billed.
This takes about seven minutes. The first run also downloads Pulumi's plugins, 2 GB for the image, and the model."""


class DemoFailed(Exception):
    pass


def missing_tools():
    needs = {
        "Linux, as the nodes must reach this machine over Docker's network": sys.platform == "linux",
        "a running Docker engine that you may use: https://docs.docker.com/engine/install/": docker.is_running(),
        "the Pulumi CLI on PATH: https://www.pulumi.com/docs/install/": shutil.which("pulumi"),
    }
    return [need for need, is_there in needs.items() if not is_there]


def heading(text):
    print(f"\n== {text}", flush=True)


def start(*command):
    print(f"$ {shlex.join(map(str, command))}", flush=True)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL)


def finish(process):
    if process.wait():
        raise DemoFailed(f"`{process.args[0]} {process.args[1]}` exited with {process.returncode}.")


def call(*command):
    finish(start(*command))


def deploy(base_image):
    heading("Deploy a stack")
    call("rankyard", "stack", "init", "--name=demo")
    # The nodes share this machine's cores, on which more threads would only spin against each other.
    pool = {"instanceType": "m6i.large", "maxNodes": 2, "pricePerHour": 0.096, "environment": {"OMP_NUM_THREADS": "1"}}
    pools = {"cpu": pool | {"image": built_on(base_image)}}
    config = yaml.safe_dump({"config": {"aws:region": "us-east-1", "demo:deleteData": True, "demo:pools": pools}})
    Path("Pulumi.dev.yaml").write_text(config)
    print(f"Pulumi.dev.yaml:\n{config}", flush=True)
    call("pulumi", "stack", "init", "dev")
    call("pulumi", "up", "--yes", "--skip-preview", "--suppress-outputs", "--suppress-progress")


def train_and_lose_a_node(emulator, model, output):
    heading("Train BERT on two nodes")
    shutil.copy(ROOT / "examples/demo.txt", ".")
    job = ["--task=mlm", "--data=demo.txt", f"--model={model}", "--max-length=32", "--learning-rate=5e-4"]
    steps = ["--max-steps=400", "--checkpoint-every=50"]
    call("rankyard", "train", *job, *steps, "--nodes=2", "--name=demo", "--stack=dev", "--detach")
    run = open_run("last", Target(stack="dev"))
    with start("rankyard", "logs", "last", "--follow") as logs:
        try:
            wait_until(lambda: newest_step(run.store) or run.status(explain=False).finished, 900, "a checkpoint")
            if not run.status(explain=False).finished:
                heading("A checkpoint is stored. Node 1 now loses its host, with no warning")
                emulator.set_faults(loseHost=f"{run.record.batch.job_id}#1")
            finish(logs)
        finally:
            logs.terminate()
    call("rankyard", "wait", "last")
    first, *later = run.attempts()
    if not (first.failure and first.failure.kind == "lost" and later[-1].first_step):
        raise DemoFailed("The run did not go on from a checkpoint after a lost node.")
    heading("Write the report")
    call("rankyard", "report", "last", f"--output={output}")
    return later[-1].first_step


def show(model, output):
    with docker.own_network(), tempfile.TemporaryDirectory(prefix="rankyard-demo-") as scratch:
        folder = Path(scratch, "demo")
        folder.mkdir()
        os.environ.update(pulumi_variables(scratch), XDG_STATE_HOME=scratch)
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        heading("Start the emulator")
        base_image = docker.set_up()
        with started_emulator() as emulator:
            os.environ["AWS_ENDPOINT_URL"] = emulator.url
            os.chdir(folder)
            empty = inventory()
            deploy(base_image)
            step = train_and_lose_a_node(emulator, model, output)
            heading("Destroy the stack")
            call("pulumi", "destroy", "--yes", "--skip-preview", "--suppress-outputs", "--suppress-progress")
            if left := inventory() - empty:
                raise DemoFailed(f"The destroy left {', '.join(sorted(left))}.")
    print(f"\nThe run lost a node, went on from step {step} and succeeded. The emulated account is empty again.")
    print(f"Open {output}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2", help="a hub name or an absolute path")
    parser.add_argument("--output", type=Path, default=ROOT / "build/demo-stack.html", help="where the report goes")
    options = parser.parse_args()
    if missing := missing_tools():
        sys.exit("\n  - ".join(["The demo needs:", *missing]))
    print(INTRODUCTION)
    leave_aws()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    try:
        show(options.model, options.output.resolve())
    except (DemoFailed, docker.DockerFailed) as failure:
        sys.exit(f"The demo failed: {failure}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The emulated account went with the emulator.")


if __name__ == "__main__":
    main()
