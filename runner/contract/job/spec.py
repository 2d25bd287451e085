"""The run's spec: everything that a node needs to know. It holds no secret, only where to fetch each one."""

import hashlib
from dataclasses import dataclass, field

from ..records import decode, dump
from .timeouts import Timeouts

MOUNT = "./"  # A mount is an input whose name is this, and then its path in the workspace.


def input_folder(name: str) -> str:
    """The name of the folder that an input's files are put in."""
    return f"mount.{hashlib.sha256(name.encode()).hexdigest()[:16]}" if name.startswith(MOUNT) else name


@dataclass(frozen=True)
class Blob:
    address: str
    sha256: str


@dataclass(frozen=True)
class Input:
    """A path on the node, an s3:// object, prefix or glob, or, if `listed`, a listing of blobs."""

    address: str
    listed: bool = False
    recipe: str | None = None  # Set when the program prepares this input, and the result is kept in the bucket.
    is_model: bool = False  # The program only loads a model from it, so a checkpoint's other files stay behind.


@dataclass(frozen=True)
class Spec:
    run_id: str
    command: list[str]
    nodes: int
    ranks_per_node: int
    store: str  # The run's folder: a path or an s3:// prefix.
    key: str  # Where the secret is kept with which nodes prove themselves to each other.
    source: Blob | None = None  # An archive.
    left_out: list[str] = field(default_factory=list)  # The paths in the source folder whose files it lacks.
    code: Blob | None = None  # rankyard itself, for the bootstrap.
    cpus: float | None = None  # What the job asked for on each node, if less than all.
    environment: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    secrets_from_environment: bool = False
    inputs: dict[str, Input] = field(default_factory=dict)
    resume: Input | None = None  # An earlier run's folder.
    prepared_store: str | None = None
    only_prepares: bool = False
    built_in: bool = False
    first_attempt: int = 1
    attempts: int = 1
    timeout: int | None = None
    stall_timeout: int = 1800
    idle_timeout: int | None = None
    join_timeout: int = 1800
    gpus_per_node: int = 0
    launcher_processes: int | None = None  # If the command starts the node's processes itself, how many it should.
    parameter_servers: int = 0  # How many of the last nodes are these.
    independent: bool = False  # The nodes may each train alone.
    artifacts: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    restores_files: bool = True  # Otherwise only the checkpoint comes back.
    restored_on: dict[str, int] = field(default_factory=dict)  # For a folder: how many nodes, from 0, get it back.
    requirements: str | None = None  # The file's name within the source.
    stop_request: str | None = None  # A file at this address cancels the run, and holds the reason.
    on_batch: bool = False  # Otherwise all nodes are on the user's machine.
    in_container: bool = False  # The node's whole disk goes when it ends.
    has_scratch_disk: bool = False  # $RANKYARD_SCRATCH is the instance's NVMe, which earlier jobs have used.
    max_cost: float | None = None
    closes_at: float | None = None  # When the pool's Capacity Block must be left.
    min_nodes: int | None = None  # If it is set the run is elastic, and `nodes` is the most that it asks for.
    gather_seconds: float = 0  # How long an elastic run's nodes wait for others that are on their way.
    timeout_scale: float = 1
    module: str = "rankyard.runner.node"  # The program of each job.
    format: int = 1

    @property
    def world_size(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def timeouts(self) -> Timeouts:
        return Timeouts.scaled(self.timeout_scale)

    @property
    def mounts(self) -> list[str]:
        """Their paths in the workspace."""
        return [name.removeprefix(MOUNT) for name in self.inputs if name.startswith(MOUNT)]

    def to_json(self) -> bytes:
        return dump(self, indent=1)

    @classmethod
    def from_json(cls, content: bytes) -> "Spec":
        return decode(cls, content, "The run's spec")
