"""Proves an account end to end, with a throwaway stack and the commands that a user would type."""

import json
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from ..base.aws import Aws
from ..base.stack_files import merged
from ..base.terminal import say
from ..base.units import show_seconds
from ..contract.run.layout import SUMMARY
from ..errors import RankyardError
from ..images.engine import require_docker
from .failures import NO_CLI
from .scaffold import init_project

REPORT = "report.txt"
_STACK = "proof"
_STEPS = 30
_DESTROY = ("stack", "destroy", _STACK, "--yes", "--force")
_RANKYARD = (sys.executable, "-P", "-c", "from rankyard.runner.cli.main import main; main()")
# The type, and what two of them, a NAT gateway and the disks cost at most in so long, at us-east-1's list prices.
_CPU, _GPU = ("m6i.large", "$1", "30 minutes"), ("g4dn.xlarge", "$3", "an hour")


def prove(
    folder: Path, aws: Aws, *, gpu: bool, model: str, settings: Path | None, confirm: Callable[[str], None]
) -> bool:
    """Whether every step passed. `confirm` is given the cost before anything is made, and stops it by raising."""
    folder, (instance_type, dollars, duration) = folder.resolve(), _GPU if gpu else _CPU
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RankyardError(f"{folder} is not an empty folder. Name a new one with --dir.")
    own = {"deleteData": True, "pools": {_STACK: {"instanceType": instance_type, "maxNodes": 2}}}
    wanted = merged(own, _read_settings(settings) if settings else {})
    if not shutil.which("pulumi"):
        raise RankyardError(NO_CLI)
    require_docker("Building the stack's image")
    account, region = aws.caller.split(":")[4], aws.region or "us-east-1"
    confirm(
        f"This deploys a stack in {region} of account {account}, runs two {instance_type} for a while, and destroys it "
        f"all. It should take about {duration}, and cost under {dollars}"
        + (f", plus whatever {settings} adds." if settings else ".")
    )
    project = f"rankyard-proof-{os.urandom(3).hex()}"
    init_project(folder, name=project, region=region)
    config = {"aws:region": region} | {f"{project}:{key}": value for key, value in wanted.items()}
    (folder / f"Pulumi.{_STACK}.yaml").write_text(yaml.safe_dump({"config": config}))
    (folder / "state").mkdir()
    words = product(("A ferry", "The teacher", "A dog"), ("reaches", "leaves"), ("the island", "a village", "school"))
    (folder / "data.txt").write_text("".join(f"{' '.join(each)}.\n" for each in words) * 40)

    proof = _Proof(folder, account, region, aws.profile)
    earlier = signal.signal(signal.SIGINT, proof.interrupt)
    try:
        proof.run(f"{project}/{_STACK}", os.path.abspath(model) if os.path.exists(model) else model)
    finally:
        signal.signal(signal.SIGINT, earlier)
    return proof.has_passed


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise RankyardError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict) or any(":" in str(key) or key == "config" for key in values):
        raise RankyardError(f"{path} must hold a stack's keys with no prefix, like `permissionsBoundary: ARN`.")
    return values


class _Proof:
    def __init__(self, folder: Path, account: str, region: str, profile: str | None) -> None:
        self._folder, self._account = folder, account
        self._results: list[str] = []
        self._is_interrupted = False
        self.has_passed = True
        # Its own state and list of runs, so that it needs no login, and leaves nothing in the user's.
        self._variables = {
            "PULUMI_BACKEND_URL": f"file://{folder}/state",
            "PULUMI_CONFIG_PASSPHRASE": "",
            "XDG_STATE_HOME": str(folder / "state"),
            "AWS_REGION": region,
        }
        # As a flag, since keys in the environment come before AWS_PROFILE, and may be another account's.
        self._profile = [f"--profile={profile}"] if profile else []

    def interrupt(self, *_: object) -> None:
        """Ctrl-C reaches the step too. Leaving now would leave the stack, and its bill."""
        self._is_interrupted, self.has_passed = True, False

    def run(self, stack: str, model: str) -> None:
        versions = [f"{name} {metadata.version(name)}" for name in ("rankyard", "boto3", "pulumi", "pulumi-aws")]
        for tool in (["pulumi", "version"], ["docker", "version", "--format={{.Server.Version}}"]):
            versions.append(f"{tool[0]} command {subprocess.run(tool, capture_output=True, text=True).stdout.strip()}")
        self._note(f"{', '.join(versions)}, Python {platform.python_version()}, {platform.platform()}")
        self._note((self._folder / f"Pulumi.{_STACK}.yaml").read_text())
        self._note(f"If this command is killed, the stack stays. To destroy it, {self._by_hand()}")
        try:
            self._step("deploy", "stack", "up", _STACK, "--yes")
            if self.has_passed:
                self._step("probe", "check", "--probe", "--stack", stack)
            if self.has_passed:
                self._train_and_fetch(stack, model)
        finally:
            if not self._step("destroy", *_DESTROY):
                self._note(f"Part of the stack may be left, and billed. To destroy it, {self._by_hand()}")
        verdict = "The account passed." if self.has_passed else "The account did not pass."
        self._note("\n".join(["", *self._results, *(["It was interrupted."] if self._is_interrupted else []), verdict]))

    def _train_and_fetch(self, stack: str, model: str) -> None:
        job = ["--task=mlm", "--data=data.txt", f"--model={model}", f"--max-steps={_STEPS}", "--learning-rate=5e-4"]
        limits = ["--attempts=1", "--timeout=20m", "--queue-timeout=30m"]
        if not self._step("train", "train", *job, "--nodes=2", *limits, "--stack", stack):
            self._step("cancel", "cancel", "last", "--stack", stack)
        elif self.has_passed and self._step("fetch", "download", "last", "--output=run", "--stack", stack):
            summary = json.loads((self._folder / "run" / SUMMARY).read_bytes())
            found = summary["steps"], summary["world_size"], (self._folder / "run/model/model.safetensors").is_file()
            self._record("model", found == (_STEPS, 2, True), "{} steps on {} ranks; weights: {}".format(*found))

    def _by_hand(self) -> str:
        """The command holds no path, so that it also works as the report has it, with the home folder masked."""
        command = shlex.join(["rankyard", *_DESTROY, *self._profile])
        variables = 'PULUMI_BACKEND_URL="file://$PWD/state" PULUMI_CONFIG_PASSPHRASE='
        return f"run this in {self._folder}:\n  {variables} {command}"

    def _step(self, name: str, *arguments: str) -> bool:
        arguments = (*arguments, *self._profile)
        self._note(f"\n== {name}, at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC: rankyard {shlex.join(arguments)}")
        began = time.monotonic()
        with subprocess.Popen(
            [*_RANKYARD, *arguments],
            cwd=self._folder,
            env=os.environ | self._variables | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as step:
            for line in step.stdout or ():
                self._note(line.rstrip("\n"))
        self._record(
            name, not step.returncode, f"exit code {step.returncode}, {show_seconds(time.monotonic() - began)}"
        )
        return not step.returncode

    def _record(self, name: str, has_passed: bool, detail: str) -> None:
        self.has_passed &= has_passed
        self._results.append(f"{'pass' if has_passed else 'FAIL'}  {name:<8} {detail}")

    def _note(self, text: str) -> None:
        say(text)
        with (self._folder / REPORT).open("a", encoding="utf-8") as report:
            print(text.replace(self._account, "ACCOUNT").replace(f"{Path.home()}/", "~/"), file=report)
