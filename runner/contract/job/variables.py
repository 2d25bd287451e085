"""`$(NAME)` in a job's command and environment. The client checks the names, and each node puts in their values."""

import re
from collections.abc import Mapping

from ...errors import RankyardError

CHECKPOINT = "RANKYARD_CHECKPOINT"
OF_A_RANK = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
SHARED_DIR = "RANKYARD_SHARED_DIR"  # Only some pools have it.
ALWAYS_SET = (
    *OF_A_RANK,
    "MASTER_ADDR",
    "MASTER_PORT",
    "RANKYARD_RUN_DIR",
    "RANKYARD_SCRATCH",
    "RANKYARD_RUN_ID",
    "RANKYARD_ATTEMPT",
    "RANKYARD_NODE",
    "RANKYARD_NODES",
    "RANKYARD_GPUS",
)

# No secret can have one of these names, so none is ever put into a command, which other processes can read.
OWN_NAME = "|".join([r"RANKYARD_[\w-]*", *ALWAYS_SET])
_REFERENCE = re.compile(rf"(?P<escape>\$)?\$\((?P<name>{OWN_NAME})\)")
# The checkpoint or a file in it, alone or as the value of one flag or key.
_ONLY_CHECKPOINT = re.compile(rf"([\w.+-]+=)?\$\({CHECKPOINT}\)(/[\w./-]*)?")


def variable_for(kind: str, name: str) -> str:
    return f"RANKYARD_{kind}_{name.upper().replace('-', '_')}"


def names_in(text: str) -> list[str]:
    """The variables that would be expanded in the text."""
    return [found["name"] for found in _REFERENCE.finditer(text) if not found["escape"]]


def expand(text: str, values: Mapping[str, str]) -> str | None:
    """The text with the values put in. None means to leave it out, as it only names a checkpoint and there is none."""
    if CHECKPOINT not in values and _ONLY_CHECKPOINT.fullmatch(text):
        return None

    def value_of(found: re.Match[str]) -> str:
        name = found["name"]
        if found["escape"]:
            return f"$({name})"
        if name not in values and name != CHECKPOINT:
            raise RankyardError(f"The job uses $({name}), which is not set here. Set it, or use a pool that has it.")
        return values.get(name, "")

    return _REFERENCE.sub(value_of, text)
