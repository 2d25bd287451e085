"""Makes the job that repeats a run, from what that run stored."""

import os
import tempfile
from pathlib import Path
from typing import Any

from ..backends import backend_named
from ..base.folders import cache_folder
from ..base.memo import once
from ..base.terminal import say
from ..base.validation import checked
from ..bert.input_names import role_of
from ..bert.settings import flag
from ..bert_jobs.building import build_job
from ..bert_jobs.options import as_settings, option_names
from ..bert_jobs.resuming import action_of, carried_over
from ..contract.run.layout import STORED_SOURCE
from ..contract.storage.archives import holds_files_of, unpack
from ..errors import RankyardError
from ..jobs.inputs import local_input
from ..jobs.job import FLAGS, DerivedJob, Job
from ..runs.find import open_run_or_sweep
from ..runs.run import Run
from ..runs.stored_inputs import StoredInputs
from ..runs.submitted import NoSuchRun
from ..target import Target
from .settings import built_in_options

_INPUTS = ("data", "eval_data", "model")
_EITHER_OR = (("max_steps", "epochs"), ("eval_data", "eval_split"))


def rerun_job(run: Run, target: Target | None = None, **changes: Any) -> Job:
    """Make a job that repeats a run from its start, with the code, the inputs and the image that it had.

    Args:
        run: Any run, also a teammate's.
        target: Where the job will run. Give `submit` the same one.
        **changes: Keys of a job, like nodes=4; or options of the built-in job that it was, like learning_rate=1e-4.
            `environment`, `secrets`, `inputs`, `artifacts` and `resources` add to the run's. None changes nothing.

    Returns:
        The job, for `submit`.

    Raises:
        RankyardError: A change does not apply to such a run or is not valid, or what the run needs is gone.
    """
    target, action = target or Target(), action_of(run)
    given = {name: value for name, value in changes.items() if value is not None}
    of_job = {name: value for name, value in given.items() if name in Job.model_fields}
    options = {name: value for name, value in given.items() if name not in of_job}
    if action:
        takes = {*option_names(action), *_INPUTS, "model_zoo"}
        takes -= {"train": set(), "prepare": {"model_zoo"}}.get(action, {"eval_data"})
        of_program = {"command", *(name for name, each in FLAGS.items() if each.of_program)}
        unused = [name for name in given if name in of_program or name not in {*takes, *of_job}]
    else:
        unused = list(options)
    if unused:
        raise RankyardError(
            f"Run {run.id} is of `rankyard {action or 'run'}`, which takes no {flag(unused[0])}. Leave it out."
        )
    job = _built_in(run, action, target, options) if action else _program(run, target, of_job)
    job = job.replace(**carried_over(run, target)).changed(**of_job)
    if run.record.resumed_from:
        say(f"Run {run.id} went on from a checkpoint of {run.record.resumed_from}, but this one starts afresh.")
    if "image" in given:
        return job
    return job.replace(image=backend_named(target.backend).pinned_image(run.record, job, target))


def _built_in(run: Run, action: str, target: Target, changes: dict[str, Any]) -> Job:
    stored, options = StoredInputs(run, target, flag), built_in_options(run, action)
    names = [name for name in run.record.job["inputs"] if role_of(name) not in changes]
    for pair in _EITHER_OR:
        for name, other in (pair, pair[::-1]):
            if name in changes:
                options.pop(other, None)
                names = [each for each in names if role_of(each) != other]
    inputs = {name: _place(run, stored, name) for name in names} | {n: changes.pop(n) for n in _INPUTS if n in changes}
    zoo = changes.pop("model_zoo", None) or _source(run, stored, "--model-zoo", is_written_to=False)
    given = as_settings(action, options | changes)
    model = inputs.pop("model")
    return build_job(action, inputs, model, zoo, given, target, read_data=False, uploaded=stored.uploaded)


def _program(run: Run, target: Target, changes: dict[str, Any]) -> Job:
    earlier = run.record.job
    stored = StoredInputs(run, target, lambda name: f"--input {name}")
    inputs = {name: _place(run, stored, name) for name in earlier["inputs"] if name not in changes.get("inputs", {})}
    is_written_to = not target.batch_stack
    values = {
        "command": earlier["command"],
        "source": changes.get("source") or _source(run, stored, "--source", is_written_to=is_written_to),
        "inputs": inputs,
        "uploaded": {(name, inputs[name]): each.address for name, each in stored.uploaded.items()},
        "awaits": _still_awaited(run, inputs, target),
    }
    return checked(DerivedJob, values)


def _still_awaited(run: Run, inputs: dict[str, str], target: Target) -> list[str]:
    found = []
    for run_id in run.record.after:
        if any(run_id in given for given in inputs.values()):
            try:
                found.append(open_run_or_sweep(run_id, target).location)
            except NoSuchRun:  # That its files are missing is said later.
                continue
    return found


def _place(run: Run, stored: StoredInputs, name: str) -> str:
    place = stored.place(name)
    assert place is not None
    if not run.record.stack and os.path.exists(place) and not run.record.after:
        files = local_input(name, place).files().values()
        if changed := [path for path in files if path.stat().st_mtime > run.record.created]:
            say(f"warning: {changed[0]} has changed since run {run.id}, which on this machine kept no copy of it.")
    return place


def _source(run: Run, stored: StoredInputs, its_flag: str, *, is_written_to: bool) -> str | None:
    if not (given := run.record.job["source"]):
        return None
    packed = stored.packed_source() or run.read(STORED_SOURCE)
    if packed is None:
        say(f"warning: Run {run.id} kept no copy of its code, so {given} is used as it is now.")
        return stored.source(its_flag)
    if not run.record.stack and holds_files_of(Path(given), packed):
        return str(given)  # It also has the files that were left out of the copy, such as data that git ignores.
    if not is_written_to and stored.packed_source():
        return stored.source(its_flag)
    (cache_folder() / "sources").mkdir(parents=True, exist_ok=True)
    folder = once(("copy", run.id), lambda: _unpacked(packed, run.id))
    say(f"Using the copy of {its_flag} that run {run.id} stored, in {folder}. For edited code, give that flag.")
    return folder


def _unpacked(packed: bytes, run_id: str) -> str:
    folder = tempfile.mkdtemp(prefix=f"{run_id}-", dir=cache_folder() / "sources")
    unpack(packed, Path(folder))
    return folder
