"""A node's uploader with no processes around it."""

from rankyard.runner.contract.job.spec import Spec
from rankyard.runner.contract.run import checkpoints
from rankyard.runner.contract.storage.stores import FolderStore
from rankyard.runner.node.context import NodeContext
from rankyard.runner.node.outputs.run_files import RunUploader
from rankyard.runner.node.outputs.scan import RunFiles
from rankyard.runner.node.staging.restore import Restorer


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
        self.stored.append(name)


class Node:
    def __init__(self, store, index=0, attempt=1, report=lambda *_, **__: None, source=None, **settings):
        self.store, self.warnings = store, []
        scratch = store.folder.parent / f"node-{index}-{attempt}"
        self.folder, self.source = scratch / "run", source or scratch / "source"
        for folder in (self.folder, self.source):
            folder.mkdir(parents=True, exist_ok=True)
        spec = Spec(**{"run_id": "run", "command": ["p"], "nodes": 1, "ranks_per_node": 1} | settings, store="", key="")
        self.files = RunFiles(self.folder, self.source, spec.artifacts)
        self.files.note_start()
        context = NodeContext(index, attempt, scratch, scratch, 1)
        self.uploader = RunUploader(spec, context, self.files, store, report, self.warnings.append)
        self.restorer = Restorer(self.files, scratch, shares_source=bool(source), say=self.warnings.append)

    def write(self, *names):
        for name in names:
            FolderStore(self.folder).write(name, name.encode())
        return self

    def upload(self):
        self.uploader.upload()
        return self

    def finish(self, succeeded=True):
        """What is not stored."""
        self.uploader.upload_last(succeeded=succeeded)
        self.warnings += self.uploader.closing_warnings()
        return sorted(self.uploader.missing(succeeded=succeeded))


def steps(store):
    return [checkpoint.step for checkpoint in checkpoints.whole_checkpoints(store)]
