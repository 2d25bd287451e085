"""A job: what to run, on how many nodes, with which inputs and limits. It is the same for every backend."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..base.validation import checked
from ..contract.control.notifications import TOPIC, WEBHOOK, WEBHOOK_VARIABLE
from ..contract.job.secrets import parse_reference
from ..contract.job.spec import MOUNT
from .values import (
    Artifact,
    Cores,
    Duration,
    Folder,
    Listed,
    MountPath,
    Name,
    Pattern,
    SourcePath,
    Text,
    Variable,
    as_pairs,
    as_size,
    as_words,
    by_commas,
)

PROJECT_IMAGE = "@image"
SET_WITH = {"min_nodes": "nodes", "fallback": "pool"}  # A range in `nodes`, or a list in `pool`, sets these too.
MOST_ELASTIC_NODES = 128  # They all change one record whenever the run's size changes.


@dataclass(frozen=True)
class Flag:
    """Gives a field of `Job` a flag, whose help is the field's description."""

    metavar: str  # Empty for a switch.
    names: tuple[str, ...] = ()  # Default: the field's name.
    of_program: bool = False  # The built-in jobs set it themselves.
    of_backend: bool = False  # It is not carried over to a run on another backend.
    repeats: bool = False

    @property
    def is_duration(self) -> bool:
        return self.metavar == "TIME"

    @property
    def is_map(self) -> bool:
        """Whether each use of it gives one NAME=VALUE."""
        return self.repeats and "=" in self.metavar


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Resources(_StrictModel):
    """What each node needs. Whatever is left out is the whole of the pool's node."""

    cpu: Cores | None = Field(None, description="vCPUs, such as 4 or 250m. Batch rounds a fraction up.")
    memory: Annotated[str, BeforeValidator(as_size)] | None = Field(None, description="Memory, such as 16Gi.")
    gpu: int | None = Field(None, ge=0, le=1024, description="GPUs.")


class Job(_StrictModel):
    """An MPI or PyTorch program, and what it needs."""

    command: Annotated[list[Text], Field(min_length=1), BeforeValidator(as_words)] = Field(
        description="The program and its arguments. Every rank runs it in a copy of the source folder, with no shell."
    )
    name: Annotated[Name, Flag("NAME")] = Field("job", description="The start of the run's id.")
    nodes: Annotated[int, Flag("N")] = Field(
        1, ge=1, le=1000, description="How many nodes. A range such as 2-8 makes the run elastic."
    )
    min_nodes: int | None = Field(None, ge=1, description="The fewest nodes of an elastic run. A range sets this.")
    ranks_per_node: Annotated[int | None, Flag("N", of_backend=True)] = Field(
        None, ge=1, le=1024, description="Processes on each node. Default: one for each GPU, else one."
    )
    pool: Annotated[Text | None, Flag("NAME", of_backend=True)] = Field(
        None, description="The stack's pool, or several to try in order, like spot,gpu. Default: its default pool."
    )
    fallback: Annotated[list[Text], Listed] | None = Field(
        None, description="The pools to try after that one. A list in `pool` sets this. Default: the pool's own."
    )
    fallback_after: Annotated[Duration, Flag("TIME")] = Field(
        900, description="How long the run waits for nodes before it tries the next pool."
    )
    image: Annotated[Text | None, Flag("IMAGE", of_backend=True)] = Field(
        None, description="An image for Docker and Batch; \"@image\" is the project's own. Default: the pool's."
    )
    source: Annotated[Folder | None, Flag("FOLDER", ("--source", "-s"), of_program=True)] = Field(
        None, description="The folder of code that travels with the run. Default: the job file's folder."
    )
    environment: Annotated[dict[Variable, Text], Flag("NAME=VALUE", ("--env", "-e"), repeats=True)] = Field(
        {}, description="Variables for every rank."
    )
    secrets: Annotated[dict[Variable, Text], Flag("NAME=REFERENCE", ("--secret",), repeats=True)] = Field(
        {},
        description="Variables whose values the nodes fetch: secretsmanager:NAME, ssm:/NAME, or an ARN of either. "
        "On your machine they come from your environment.",
    )
    inputs: Annotated[dict[Name, Text], Flag("NAME=PATH", ("--input",), of_program=True, repeats=True)] = Field(
        {},
        description="Files, folders, globs, s3:// addresses, hf://ORG/MODEL, or RUN/PATH in another run. "
        "Ranks find each at $RANKYARD_INPUT_<NAME>.",
    )
    mounts: Annotated[dict[MountPath, Text], Flag("PATH=SOURCE", ("--mount",), of_program=True, repeats=True)] = Field(
        {}, description="Inputs that the program finds at a path in its folder, like data/corpus: s3://bucket/corpus."
    )
    artifacts: Annotated[list[Artifact], Listed, Flag("PATH", ("--artifact",), of_program=True, repeats=True)] = Field(
        [], description="The paths of its results. They are stored first, and what they hold here does not travel."
    )
    exclude: Annotated[list[Pattern], Listed, Flag("PATH", ("--exclude",), of_program=True, repeats=True)] = Field(
        [], description="What the program writes that is not kept, like wandb or ./data/*.bin."
    )
    restore: Annotated[Literal["all", "checkpoint"], Flag("WHAT", of_program=True)] = Field(
        "all", description="What a retry, a resize or --resume gets back: all its files, or only its checkpoint."
    )
    requirements: Annotated[SourcePath | None, Flag("FILE")] = Field(
        None, description="A requirements file, whose packages are installed before the ranks start."
    )
    parameter_servers: Annotated[int, Flag("N", of_program=True)] = Field(
        0, ge=0, le=1000, description="How many of the nodes are TensorFlow's parameter servers."
    )
    independent: Annotated[bool, Flag("", of_program=True)] = Field(
        False, description="Let each node train a model of its own. Otherwise a run whose nodes do that is stopped."
    )
    resources: Annotated[
        Resources,
        BeforeValidator(as_pairs, json_schema_input_type=Resources | str),
        Flag("KEY=VALUE,...", of_backend=True),
    ] = Field(Resources(), description="What each node needs, like cpu=4,memory=16Gi,gpu=1.")
    attempts: Annotated[int, Flag("N")] = Field(
        3, ge=1, le=10, description="How often to try when a node, GPU or network fails."
    )
    timeout: Annotated[Duration | None, Flag("TIME")] = Field(
        None, description="The longest running time over all attempts, such as 12h."
    )
    stall_timeout: Annotated[Duration, Flag("TIME")] = Field(
        1800, description="How long all ranks may print nothing and write no file."
    )
    idle_timeout: Annotated[Duration | None, Flag("TIME")] = Field(
        None, description="End the run once no GPU has done anything for this long."
    )
    join_timeout: Annotated[Duration, Flag("TIME")] = Field(
        1800, description="How long nodes that have started wait for the others."
    )
    queue_timeout: Annotated[Duration, Flag("TIME")] = Field(
        3600, description="End the run once it has waited this long for nodes in its last pool."
    )
    max_cost: Annotated[float | None, Flag("DOLLARS", of_backend=True)] = Field(
        None, gt=0, le=10**12, description="The most dollars to spend on Batch, over all attempts or a sweep's trials."
    )
    notify: Annotated[list[str], BeforeValidator(by_commas, json_schema_input_type=list[str] | str), Flag("WHO")] = (
        Field(
            [], description="Who is told how the run ended: topic, webhook, or the secret that holds another webhook."
        )
    )

    @model_validator(mode="before")
    @classmethod
    def _spread_range_and_list(cls, values: Any) -> Any:
        """`nodes` stays a number and `pool` a name, as programs and stored runs expect."""
        if not isinstance(values, dict):
            return values
        spread: dict[str, Any] = {}
        nodes, pool = values.get("nodes"), values.get("pool")
        if isinstance(nodes, str) and (ends := re.fullmatch(r" *(\d{1,9}) *- *(\d{1,9}) *", nodes)):
            spread |= {"min_nodes": ends[1], "nodes": ends[2]}
        elif isinstance(nodes, str) and (ends := re.fullmatch(r"(\d{1,9}) *(?:\u2013|\.\.|:|to) *(\d{1,9})", nodes)):
            raise ValueError(f"nodes is {nodes}, but a range has a hyphen. Write {ends[1]}-{ends[2]}")
        if isinstance(pool, str) and "," in pool:
            pool = by_commas(pool)
        if isinstance(pool, list | tuple) and pool:
            spread |= {"pool": pool[0], "fallback": list(pool[1:])}
        for key, given_by in (("min_nodes", "a range in nodes"), ("fallback", "a list in pool")):
            if key in spread and values.get(key) is not None:
                raise ValueError(f"{given_by} sets {key}, which is given too. Keep one")
        return values | spread

    @model_validator(mode="after")
    def _range_is_sound(self) -> Self:
        if self.min_nodes and self.min_nodes > self.nodes:
            raise ValueError(f"nodes is {self.min_nodes}-{self.nodes}, but the smaller comes first. Write it like 2-8")
        if self.min_nodes and self.nodes > MOST_ELASTIC_NODES:
            raise ValueError(f"nodes is {self.nodes}, but an elastic or Spot run has at most {MOST_ELASTIC_NODES}")
        return self

    @model_validator(mode="after")
    def _notify_holds_no_address(self) -> Self:
        """Not a check of the field, whose error would repeat the value."""
        if not all(each in (TOPIC, WEBHOOK) or parse_reference(each) for each in self.notify):
            raise ValueError(
                f"notify takes {TOPIC}, {WEBHOOK}, ssm:/NAME or secretsmanager:NAME. A webhook's address is a secret, "
                f"so write {WEBHOOK}, and put the address in ${WEBHOOK_VARIABLE} or, for a stack, in SSM"
            )
        return self

    @model_validator(mode="after")
    def _names_do_not_clash(self) -> Self:
        if both := sorted(self.environment.keys() & self.secrets.keys()):
            raise ValueError(f"{both[0]} is in both environment and secrets. Keep one")
        if len({name.upper().replace("-", "_") for name in self.inputs}) < len(self.inputs):
            raise ValueError(
                "two inputs differ only in case, or in - and _, so they would share a variable. Rename one"
            )
        if not self.command[0]:
            raise ValueError("the command's first word is empty. Name a program")
        return self

    @model_validator(mode="after")
    def _mounts_are_apart(self) -> Self:
        for path in self.mounts:
            if inner := [other for other in self.mounts if other.startswith(f"{path}/")]:
                raise ValueError(f"the mount {inner[0]} is inside the mount {path}, which is only read. Keep one")
            if written := [each for each in self.artifacts if f"{each}/".startswith(f"{path}/")]:
                raise ValueError(
                    f"the artifact {written[0]} is inside the mount {path}, which is for reading. Write it elsewhere"
                )
        return self

    @property
    def all_inputs(self) -> dict[str, str]:
        """The inputs and the mounts. A mount's name is its path, after ./."""
        return self.inputs | {MOUNT + path: given for path, given in self.mounts.items()}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed.

        Args:
            **changes: New values, by field name, in any form that a job file takes. None leaves a setting alone.

        Raises:
            RankyardError: A value is not valid, or there is no such setting.
        """
        given = {key: new for key, new in changes.items() if new is not None}
        # A new number takes the place of the whole range, and a new pool of the whole list.
        reset = {rest: None for rest, key in SET_WITH.items() if key in given}
        return checked(type(self), dict(self) | reset | given)

    def changed(self, **changes: Any) -> Self:
        """Like `replace`, but it adds to `resources` and to each map or list whose flag can be repeated.

        Args:
            **changes: New values, by field name. None leaves a setting alone.
        """
        maps = {key: getattr(self, key) | (changes.pop(key, None) or {}) for key, it in FLAGS.items() if it.is_map}
        new = self.replace(**maps | changes)
        asked = self.resources.model_dump(exclude_none=True) | new.resources.model_dump(exclude_none=True)
        lists = {key: list(dict.fromkeys(getattr(self, key) + getattr(new, key))) for key in ("artifacts", "exclude")}
        return new.replace(**lists, resources=asked)


FLAGS = {name: each for name, field in Job.model_fields.items() for each in field.metadata if isinstance(each, Flag)}


def split_inputs(all_inputs: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """From a job's `all_inputs` back to its `inputs` and `mounts`."""
    mounts = {name.removeprefix(MOUNT): given for name, given in all_inputs.items() if name.startswith(MOUNT)}
    return {
        "inputs": {name: given for name, given in all_inputs.items() if not name.startswith(MOUNT)},
        "mounts": mounts,
    }


class DerivedJob(Job):
    """A job that takes inputs from other runs."""

    # By an input's name and path: where a run that this one resumes or repeats uploaded it. The path need not be on
    # this machine.
    uploaded: dict[tuple[str, str], str] = Field({}, exclude=True)
    # The folders of unfinished runs, or sweeps, that are to write its inputs.
    awaits: list[str] = Field([], exclude=True)


class BuiltInJob(DerivedJob):
    """One of rankyard's own programs. Its command's first word, python3, stands for the launcher's own Python."""

    restore: Literal["all", "checkpoint"] = "checkpoint"
    needs_cpu: bool = Field(False, exclude=True)  # Its precision is one that no GPU has.
    restored_on: dict[str, int] = Field({}, exclude=True)  # As in the spec.
    # For each input that is tokenised: all that the result depends on besides the input's content.
    prepared: dict[str, str] = {}
    # The job only fills that cache, so the nodes divide the files among themselves.
    only_prepares: bool = False
    prepare_command: str = ""  # Shown when a GPU pool refuses data that is not prepared.
    # For the run's record, so that a resume can tell whether the data has changed.
    digests: dict[str, str] = Field({}, exclude=True)
    # In training: the rows of a step over all ranks, and the most tokens in each.
    batch_shape: tuple[int, int] | None = Field(None, exclude=True)
    # What the client found on reading the data, as the summary will have it under `data` and `eval_data`.
    data_read: dict[str, Any] = Field({}, exclude=True)

    def changed(self, **changes: Any) -> Self:
        """Its source is not the user's folder, so a new requirements file is found from the working one."""
        if given := changes.get("requirements"):
            changes["requirements"] = os.path.abspath(given)
        return super().changed(**changes)
