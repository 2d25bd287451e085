"""Whether a run can be resumed by a job, judged before anything is paid for."""

from ..backends.submission import ResumedRun
from ..contract.job.patterns import is_excluded
from ..contract.run.checkpoints import kind_of, whole_checkpoints
from ..contract.run.index import Index, read_index
from ..contract.storage.archives import hashes_in
from ..contract.text import some_of
from ..errors import RankyardError
from ..jobs.job import Job
from ..jobs.source import packed_source
from .run import Run


def resumed_run(earlier: Run, job: Job) -> ResumedRun:
    newest = next(whole_checkpoints(earlier.store), None)
    index = (read_index(earlier.store) if job.restore == "all" else None) or Index()
    if not newest and not index.files:
        others = ", and no other file that could come back" if job.restore == "all" else " to resume from"
        raise RankyardError(f"Run {earlier.id} has no whole checkpoint{others}. Start without --resume.")
    written = [file for file in index.files.values() if file.in_source and not file.copy_of]
    written = [file for file in written if not is_excluded(job.exclude, file.path)]
    source = hashes_in(packed.content) if written and (packed := packed_source(job)) else {}
    if both := {file.path for file in written if source.get(file.path) not in (None, file.replaces, file.sha256)}:
        raise RankyardError(
            f"Run {earlier.id} wrote {some_of(both)}, and your source folder has a version that it did not start from. "
            "To go on from the run's, list yours in .rankyardignore. To use yours, name it in --exclude."
        )
    had, is_trainers = earlier.record, newest and kind_of(newest.path) == "trainer"
    ranks = had.nodes * had.ranks_per_node if is_trainers and not had.min_nodes else None
    return ResumedRun(earlier.id, earlier.location, ranks)
