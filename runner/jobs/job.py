"""A job: what to run, on how many nodes, with which inputs and limits. It is the same for every backend."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ..base.units import LONGEST_SECONDS, parse_mebibytes, parse_seconds
from ..base.validation import checked
from ..contract.control.notifications import TOPIC, WEBHOOK, WEBHOOK_VARIABLE
from ..contract.job.secrets import parse_reference

PROJECT_IMAGE = "@image"
SET_WITH = {"min_nodes": "nodes", "fallback": "pool"}  # A range in `nodes`, or a list in `pool`, sets these too.
MOST_ELASTIC_NODES = 128  # They all change one record whenever the run's size changes.
_LONGEST_TEXT_BYTES = 128 << 10  # Linux starts no program with a longer argument or variable.
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _passable(text: str) -> str:
    """Refuse what the system would not take as an argument, a variable or a path."""
    if "\0" in text:
        raise ValueError("a program cannot be given a NUL character. Remove it")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("that is not valid Unicode. Write it in UTF-8")
    if len(text.encode()) >= _LONGEST_TEXT_BYTES:
        raise ValueError("a value must be under 128 KiB. Put it in a file, and pass that as an input")
    return text


def _passable_path(path: Path) -> Path:
    _passable(str(path))
    return path


def _not_too_long(path: str) -> str:
    steps = path.encode().split(b"/")
    if max(map(len, steps)) > 255 or len(path.encode()) > 1024:
        raise ValueError("a path is at most 1,024 bytes, and each name in it 255. Shorten it")
    return path


def _not_reserved(name: str) -> str:
    if name in _LAUNCHER_VARIABLES or name.startswith(("AWS_BATCH", "RANKYARD_")):
        raise ValueError("the launcher sets that variable itself. Choose another name")
    return name


def _cores(value: Any) -> Any:
    return float(value[:-1]) / 1000 if isinstance(value, str) and re.fullmatch(r"\d+m", value) else value


def _size(value: Any) -> str:
    parse_mebibytes(str(value))
    return str(value)


def _seconds(value: Any) -> Any:
    return parse_seconds(value) if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [part.partition("=") for part in value.split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("resources are KEY=VALUE pairs. Write them like cpu=4,memory=16Gi,gpu=1")
    amounts = {key.strip(): amount.strip() for key, _, amount in pairs}
    if len(amounts) < len(pairs):
        raise ValueError("a resource is given twice. Keep one")
    return amounts


def _words(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("a command is a list of words, and no shell reads it. Write it like [python3, train.py]")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _by_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _within_source(path: str) -> str:
    plain = posixpath.normpath(path)
    if not path or plain.startswith(("/", "~", "../")) or plain == ".." or "://" in path:
        raise ValueError("an artifact is a path inside the source folder. Write it like out, or like results/*.csv")
    return plain


Text = Annotated[str, AfterValidator(_passable)]
Name = Annotated[
    str, _matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", "a name is up to 64 letters, digits, - and _, like my-job")
]
Variable = Annotated[
    str,
    _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name is letters, digits and _, like MY_SETTING"),
    AfterValidator(_not_reserved),
]
Folder = Annotated[Path, AfterValidator(_passable_path)]
SourcePath = Annotated[Text, AfterValidator(_not_too_long)]
Artifact = Annotated[SourcePath, AfterValidator(_within_source)]
Listed = BeforeValidator(_listed, json_schema_input_type=list[str] | str)
Cores = Annotated[float, Field(gt=0, le=100_000), BeforeValidator(_cores, json_schema_input_type=float | str)]
Duration = Annotated[int, Field(gt=0, le=LONGEST_SECONDS), BeforeValidator(_seconds, json_schema_input_type=int | str)]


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
    memory: Annotated[str, BeforeValidator(_size)] | None = Field(None, description="Memory, such as 16Gi.")
    gpu: int | None = Field(None, ge=0, le=1024, description="GPUs.")


class Job(_StrictModel):
    """An MPI or PyTorch program, and what it needs."""

    command: Annotated[list[Text], Field(min_length=1), BeforeValidator(_words)] = Field(
        description="The program and its arguments. Every rank runs it in the source folder, with no shell."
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
        {}, description="Files, folders, globs or s3:// addresses. Ranks find each at $RANKYARD_INPUT_<NAME>."
    )
    artifacts: Annotated[list[Artifact], Listed, Flag("PATH", ("--artifact",), of_program=True, repeats=True)] = Field(
        [], description="Files, folders and globs that the program writes in its source folder, and that are kept."
    )
    requirements: Annotated[SourcePath | None, Flag("FILE", of_program=True)] = Field(
        None,
        description="A requirements file in the source folder, whose packages are installed before the ranks start.",
    )
    parameter_servers: Annotated[int, Flag("N", of_program=True)] = Field(
        0, ge=0, le=1000, description="How many of the nodes are TensorFlow's parameter servers."
    )
    independent: Annotated[bool, Flag("", of_program=True)] = Field(
        False, description="Let each node train a model of its own. Otherwise a run whose nodes do that is stopped."
    )
    resources: Annotated[
        Resources,
        BeforeValidator(_pairs, json_schema_input_type=Resources | str),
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
    notify: Annotated[list[str], BeforeValidator(_by_commas, json_schema_input_type=list[str] | str), Flag("WHO")] = (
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
            pool = _by_commas(pool)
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
        """Like `replace`, but it adds to `environment`, `secrets`, `inputs`, `artifacts` and `resources`.

        Args:
            **changes: New values, by field name. None leaves a setting alone.
        """
        maps = {
            key: getattr(self, key) | (changes.pop(key, None) or {}) for key in ("environment", "secrets", "inputs")
        }
        new = self.replace(**maps | changes)
        asked = self.resources.model_dump(exclude_none=True) | new.resources.model_dump(exclude_none=True)
        return new.replace(artifacts=list(dict.fromkeys([*self.artifacts, *new.artifacts])), resources=asked)


FLAGS = {name: each for name, field in Job.model_fields.items() for each in field.metadata if isinstance(each, Flag)}


class DerivedJob(Job):
    """A job that takes inputs from other runs."""

    # By an input's name and path: where a run that this one resumes or repeats uploaded it. The path need not be on
    # this machine.
    uploaded: dict[tuple[str, str], str] = Field({}, exclude=True)
    # The folders of unfinished runs, or sweeps, that are to write its inputs.
    awaits: list[str] = Field([], exclude=True)


class BuiltInJob(DerivedJob):
    """One of rankyard's own programs. Its command's first word, python3, stands for the launcher's own Python."""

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
