"""A node's workspace and uploader, with no processes around them."""

import time

from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.run import checkpoints
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.node.context import NodeContext
from rankyard.runner.node.outputs.run_files import RunUploader
from rankyard.runner.node.staging.place import empty_folder
from rankyard.runner.node.staging.workspace import Workspace


class _Log(list):
    say = list.append

    def add_secrets(self, values):
        assert not values


class RecordingStore(FolderStore):
    def __init__(self, folder):
        super().__init__(folder)
        self.stored = []
        self.before_put = lambda name: None

    def put(self, name, path, sha256):
        self.before_put(name)
        super().put(name, path, sha256)
        self.stored.append(name)

    def write(self, name, content):
        super().write(name, content)
        if not name.startswith("rankyard-index/"):
            self.stored.append(name)


class Node:
    """A child that is given `main` asks it who owns a name. Any other finds the main node gone."""

    def __init__(self, store, index=0, attempt=1, report=None, *, main=None, place=None, **settings):
        self.store, self.warnings, self.said = store, [], _Log()
        self.place = place or store.folder.parent / f"node-{index}-{attempt}"
        self.place.mkdir(parents=True, exist_ok=True)
        self.scratch, self._main, self._report = empty_folder(self.place / "launcher"), main, report
        usual = {"run_id": "run", "command": ["p"], "nodes": 1, "ranks_per_node": 1}
        self.spec = Spec(**usual | settings, store="", key="")
        context = NodeContext(index, attempt, self.place, self.scratch, self.scratch, 1)
        self.workspace = workspace = Workspace(self.spec, context, store, self.said)
        workspace.fetch()
        self.files, self.folder, self.source = workspace.files, workspace.run_dir, workspace.source_dir
        self.uploader = RunUploader(
            self.spec, context, self.files, store, self._send, self.said.say, self.warnings.append
        )
        self.uploader.plain.interval = 0
        self.children = {}
        if main:
            main.children[index] = self
        else:
            self.uploader.owners.receive({"type": "lost"})

    def _send(self, kind, **fields):
        if kind in ("claim", "release") and self._main:
            self._main.uploader.owners.receive({"type": kind, **fields})
        elif kind == "claimed":
            self.children[fields["claimant"]].uploader.owners.receive({"type": kind, **fields})
        elif kind in ("held", "sent", "given_up") and self._report:
            self._report(kind, **fields)

    def restore(self):
        """Stage as for a retry, and return the checkpoint's path, if there is one."""
        workspace = self.workspace
        self.decided = self._main.decided if self._main else workspace.decide_for_all()
        workspace.follow(self.decided)
        if checkpoint := self.decided["checkpoint"]:
            self.uploader.note_restored(workspace.restored_checkpoints, is_stored=checkpoint["own"])
        self.uploader.plain.note_restored(workspace.plain.index, workspace.plain.restored)
        time.sleep(0.03)  # As the ranks take a while to start.
        self.uploader.owners.launched = time.time() - 0.01
        return (path := workspace.variables.get("RANKYARD_CHECKPOINT")) and self.place / path

    def write(self, *names):
        for name in names:
            FolderStore(self.folder).write(name, name.encode())
        return self

    def upload(self):
        self.uploader.upload()
        self.uploader.upload_large()
        return self

    def finish(self, succeeded=True):
        """What is not stored."""
        self.uploader.plain.trouble_at = time.time()
        self.uploader.upload_last(succeeded=succeeded, ended_well=succeeded)
        self.warnings += self.uploader.closing_warnings()
        return sorted(self.uploader.missing(succeeded=succeeded))


def kept(store):
    """The names of the program's files in the store."""
    return sorted(name for name in store.list() if not name.startswith("rankyard-index/"))


def steps(store):
    return [checkpoint.step for checkpoint in checkpoints.whole_checkpoints(store)]
