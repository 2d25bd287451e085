"""Puts the source, the inputs, the packages and a checkpoint on this node before its ranks start."""

from pathlib import Path

from ...contract.job.secrets import fetch_secrets
from ...contract.job.spec import Blob, Spec
from ...contract.run.attempts import read_attempts
from ...contract.run.checkpoints import Checkpoint
from ...contract.storage.archives import unpack
from ...contract.storage.listings import open_input, read_blob
from ...contract.storage.stores import ReadOnlyStore, Store, open_store
from ...errors import RankyardError
from ..cluster.link import Message
from ..context import NodeContext
from ..logs.log import Log
from ..outputs.scan import RunFiles
from .inputs import StagedInputs
from .packages import Packages, Resolution
from .restore import Restorer


class Workspace:
    """This node's working folders, and the variables that lead the ranks to them."""

    def __init__(self, spec: Spec, context: NodeContext, store: Store, log: Log) -> None:
        node, scratch = context.node, context.scratch
        self._spec, self._node, self._scratch, self._store, self._log = spec, node, scratch, store, log
        self._kept = context.kept
        self.run_dir = scratch / "run"
        self.source_dir = Path(spec.source) if isinstance(spec.source, str) else scratch / "source"
        self.variables = {"RANKYARD_RUN_DIR": str(self.run_dir)}
        self.inputs = StagedInputs(spec, node, context.kept or scratch, log)
        for folder in (self.run_dir, self.source_dir):
            folder.mkdir(parents=True, exist_ok=True)
        # Where all nodes work in one source folder, the main node stores what is written there.
        self.keeps_source = node == 0 or not spec.shares_source
        self.files = RunFiles(self.run_dir, self.source_dir, spec.artifacts if self.keeps_source else ())
        self.restored: list[Checkpoint] = []
        self._packages: Packages | None = None
        self._restorer = Restorer(self.files, scratch, shares_source=spec.shares_source, say=log.say)

    def fetch(self) -> None:
        secrets = fetch_secrets(self._spec)
        self._log.add_secrets(secrets.values())
        self.variables |= secrets
        if isinstance(source := self._spec.source, Blob):
            unpack(read_blob(source.address), self.source_dir)
        self.inputs.fetch()
        self.variables |= self.inputs.variables
        self.files.inputs += self.inputs.paths
        if self._spec.requirements:
            self._packages = Packages(self._spec, self._scratch, self.source_dir, self.variables, self._log, self._kept)
        self.files.note_start(self._run_started() if self._spec.shares_source and self.files.artifacts else None)

    def _run_started(self) -> float:
        """When the first attempt began. In a shared source folder, what it wrote is still there."""
        return min(each.started for each in read_attempts(self._store) if each.attempt >= self._spec.first_attempt)

    def _earlier_run(self) -> ReadOnlyStore | None:
        if (resume := self._spec.resume) is None:
            return None
        return open_input(resume)[0] if resume.listed else open_store(resume.address)

    def decide_for_all(self) -> Message:
        """On the main node: settle what must be the same on every node. Each is given the result, for `follow`."""
        packages = vars(self._packages.resolve(self._store)) if self._packages else None
        return {"packages": packages, "checkpoint": self._choose_checkpoint()}

    def follow(self, decided: Message) -> None:
        if self._packages:
            if self._node != 0:
                self._packages.copy(Resolution(**decided["packages"]), self._store)
            self.variables |= self._packages.activate()
        if decided["checkpoint"] and self._node != 0:
            self._use_checkpoint(decided["checkpoint"])

    def _choose_checkpoint(self) -> Message | None:
        """Restore the newest whole checkpoint, and say which it is."""
        earlier = self._earlier_run()
        for store in (self._store, earlier) if earlier else (self._store,):
            if restored := self._restorer.restore_newest(store):
                self.restored = restored.checkpoints
                chosen = restored.checkpoints[0]
                self._log.say(f"Resuming from checkpoint {chosen.label}.")
                is_shared = chosen.in_source and self._spec.shares_source
                self.variables["RANKYARD_CHECKPOINT"] = str(restored.path)
                return {
                    "manifests": chosen.manifests,
                    "own": store is self._store,
                    "shared_path": str(restored.path) if is_shared else None,
                }
        if earlier:
            raise RankyardError("The run to resume has no whole checkpoint. Start it afresh, without --resume.")
        return None

    def _use_checkpoint(self, chosen: Message) -> None:
        """Restore the checkpoint that the main node chose, unless both see the same copy."""
        if path := chosen["shared_path"]:
            self.variables["RANKYARD_CHECKPOINT"] = path
            return
        store = self._store if chosen["own"] else self._earlier_run()
        assert store
        restored = self._restorer.restore(store, chosen["manifests"])
        self.restored = restored.checkpoints
        self.variables["RANKYARD_CHECKPOINT"] = str(restored.path)
