"""Recognises a command that starts processes of its own, such as torchrun, and reads that launcher's options."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

TORCHRUN, ACCELERATE = "torchrun", "accelerate launch"

_MODULES = {
    "torch.distributed.run": TORCHRUN,
    "torch.distributed.launch": TORCHRUN,
    "accelerate.commands.launch": ACCELERATE,
}
_PROGRAMS = {"torchrun": TORCHRUN, "accelerate-launch": ACCELERATE}
# Words that may stand before the real program.
_WRAPPER = re.compile(r"(.*/)?(env|nice|nohup|time|uv|pdm|pipenv|pixi|poetry)|run|\w+=.*")
PYTHON = re.compile(r"python[\d.]*")
# The options that take no value. Any other is followed by one.
_SWITCHES = {
    TORCHRUN: "h help m module no-python run-path standalone use-env virtual-local-rank",
    ACCELERATE: "h help m module no-python q quiet debug cpu multi-gpu tpu same-network enable-cpu-affinity "
    "use-deepspeed use-fsdp use-megatron-lm use-parallelism-config dynamo-use-fullgraph dynamo-use-dynamic "
    "dynamo-use-regional-compilation tpu-cluster no-tpu-cluster tpu-use-sudo downcast-bf16 "
    "fp8-use-autocast-during-eval",
}
# torchrun takes any start of an option's name, such as --nproc.
_TORCHRUN_OPTIONS = "nnodes nproc-per-node node-rank master-addr rdzv-backend rdzv-endpoint " + _SWITCHES[TORCHRUN]


@dataclass(frozen=True)
class Launcher:
    name: str  # TORCHRUN or ACCELERATE.
    options: dict[str, str]  # By a name like nproc-per-node. A switch has an empty value.
    first_option: int  # Indexes into the command.
    script: int

    @property
    def dynamic_rendezvous(self) -> str | None:
        """The launcher's rendezvous backend, such as c10d, if the nodes would take their ranks in any order."""
        kind = self.options.get("rdzv-backend", "static")
        return None if kind == "static" else kind


def program_index(command: Sequence[str]) -> int:
    """Where the program is named, after any `env NAME=VALUE` or `uv run`."""
    return next((index for index, word in enumerate(command) if not _WRAPPER.fullmatch(word)), 0)


def find_launcher(command: Sequence[str]) -> Launcher | None:
    index = program_index(command)
    program, rest = posixpath.basename(command[index]), list(command[index + 1 :])
    if program in _PROGRAMS:
        return _read_options(_PROGRAMS[program], command, index + 1)
    if program == "accelerate" and rest[:1] == ["launch"]:
        return _read_options(ACCELERATE, command, index + 2)
    if PYTHON.fullmatch(program) and "-m" in rest[:-1]:
        module = rest.index("-m") + 1
        if rest[module] in _MODULES and all(word.startswith("-") for word in rest[:module]):
            return _read_options(_MODULES[rest[module]], command, index + module + 2)
    return None


def _read_options(name: str, command: Sequence[str], first: int) -> Launcher:
    options, index = {}, first
    while index < len(command) and command[index].startswith("-") and command[index] != "--":
        flag, has_value, value = command[index].partition("=")
        option = flag.lstrip("-").replace("_", "-")
        if name == TORCHRUN and flag.startswith("--"):
            option = next((full for full in _TORCHRUN_OPTIONS.split() if full.startswith(option)), option)
        index += 1
        is_joined = not flag.startswith("--") and len(option) > 1  # Such as -t3.
        if not has_value and not is_joined and option not in _SWITCHES[name].split() and index < len(command):
            value = command[index]
            index += 1
        options[option] = value
    return Launcher(name, options, first, index)
