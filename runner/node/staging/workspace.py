"""Puts the source, the inputs, the packages and the run's earlier files on this node before its ranks start."""

import hashlib

from ...contract.job.secrets import fetch_secrets
from ...contract.job.spec import Spec
from ...contract.run.checkpoints import Checkpoint
from ...contract.storage.archives import unpack
from ...contract.storage.listings import open_input
from ...contract.storage.stores import ReadOnlyStore, Store, open_store, read_address
from ...errors import RankyardError
from ..cluster.link import Message
from ..context import NodeContext
from ..logs.log import Log
from ..outputs.scan import RunFiles
from .inputs import StagedInputs
from .leftovers import Leftovers
from .packages import Packages, Resolution
from .restore_checkpoint import CheckpointRestorer, Restored
from .restore_files import FileRestorer


class Workspace:
    """This node's working folders, and the variables that lead the ranks to them."""

    def __init__(self, spec: Spec, context: NodeContext, store: Store, log: Log) -> None:
        self._spec, self._context, self._store, self._log = spec, context, store, log
        self.files = files = RunFiles(spec, context.place)
        self.run_dir, self.source_dir, self._scratch = files.run_dir, files.source_dir, context.place / "scratch"
        for folder in (self.run_dir, self.source_dir, self._scratch):
            folder.mkdir(exist_ok=True)
        self.variables = {"RANKYARD_RUN_DIR": str(self.run_dir), "RANKYARD_SCRATCH": str(self._scratch)}
        self.inputs = StagedInputs(spec, context.node, context.place, log)
        self._packages: Packages | None = None
        self._leftovers = Leftovers(files, context.scratch)
        self._checkpoints = CheckpointRestorer(files, context.scratch, self._leftovers, log.say)
        self.restored_checkpoints: list[Checkpoint] = []
        self.plain = FileRestorer(spec, context, files, store, self._leftovers, log.say)

    def fetch(self) -> None:
        spec = self._spec
        secrets = fetch_secrets(spec)
        self._log.add_secrets(secrets.values())
        # By way of a link, as programs make sockets there, whose paths must be short.
        (short := self._context.private / "tmp").symlink_to(self._scratch)
        self.variables |= secrets | {"TMPDIR": str(short)}
        self._leftovers.move_aside(keep_excluded=spec.restores_files)
        if spec.source:
            if hashlib.sha256(packed := read_address(spec.source.address)).hexdigest() != spec.source.sha256:
                raise RankyardError(f"{spec.source.address} does not match its hash. Delete it, and submit again.")
            self.files.source_hashes = unpack(packed, self.source_dir)
        self.inputs.fetch()
        self.inputs.mount_in(self.source_dir)
        self.variables |= self.inputs.variables
        self.files.inputs += self.inputs.paths
        if spec.requirements:
            self._packages = Packages(spec, self._context.place, self.source_dir, self.variables, self._log)

    def _earlier_run(self) -> ReadOnlyStore | None:
        if (resume := self._spec.resume) is None:
            return None
        return open_input(resume)[0] if resume.listed else open_store(resume.address)

    def decide_for_all(self) -> Message:
        """On the main node: settle what must be the same on every node. Each is given the result, for `follow`."""
        packages = vars(self._packages.resolve(self._store)) if self._packages else None
        self.files.note_start()
        earlier, chosen = self._earlier_run(), None
        for store in (self._store, earlier) if earlier else (self._store,):
            if restored := self._checkpoints.restore_newest(store):
                chosen = self._use(restored), store
                self._log.say(f"Resuming from checkpoint {chosen[0].label}.")
                break
        self.plain.begin_attempt(earlier, chosen)
        if earlier and not chosen and not self.plain.restored:
            raise RankyardError("The run to resume has no whole checkpoint or other file. Start without --resume.")
        checkpoint = chosen and {"manifests": chosen[0].manifests, "own": chosen[1] is self._store}
        return {"packages": packages, "checkpoint": checkpoint, "has_files": bool(self.plain.restored)}

    def follow(self, decided: Message) -> None:
        if self._context.node != 0:
            if self._packages:
                self._packages.copy(Resolution(**decided["packages"]), self._store)
            self.files.note_start()
            checkpoint = None
            if chosen := decided["checkpoint"]:
                store = self._store if chosen["own"] else self._earlier_run()
                assert store
                checkpoint = self._use(self._checkpoints.restore(store, chosen["manifests"]))
            self.plain.follow(checkpoint)
        if self._packages:
            self.variables |= self._packages.activate()
        self._leftovers.delete()

    def _use(self, restored: Restored) -> Checkpoint:
        self.restored_checkpoints = restored.checkpoints
        self.variables["RANKYARD_CHECKPOINT"] = str(restored.path)
        return restored.checkpoints[0]
