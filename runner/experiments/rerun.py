"""Makes the job that repeats or resumes a run, from what that run stored."""

import os
from typing import Any

from ..backends import backend_named
from ..base.terminal import say
from ..base.validation import checked
from ..bert.input_names import role_of
from ..bert.settings import flag
from ..bert_jobs.building import build_job
from ..bert_jobs.options import as_settings, option_names
from ..bert_jobs.resuming import action_of, carried_over
from ..contract.job.spec import MOUNT
from ..errors import RankyardError
from ..jobs.job import FLAGS, DerivedJob, Job, split_inputs
from ..runs.find import open_run_or_sweep
from ..runs.run import Run
from ..runs.stored_inputs import StoredInputs
from ..runs.submitted import NoSuchRun
from ..target import Target
from .settings import built_in_options

_INPUTS = ("data", "eval_data", "model", "retriever", "teacher")
_ALSO_TAKES = {
    "train": ("eval_data", "retriever", "model_zoo"),
    "evaluate": ("retriever", "model_zoo"),
    "predict": ("model_zoo",),
    "prepare": ("eval_data",),
    "mine": ("teacher",),
}
_EITHER_OR = (("max_steps", "epochs"), ("eval_data", "eval_split"))


def rerun_job(run: Run, target: Target | None = None, **changes: Any) -> Job:
    """Make a job that repeats a run from its start, with the code, the inputs and the image that it had.

    Args:
        run: Any run, also a teammate's.
        target: Where the job will run. Give `submit` the same one.
        **changes: Keys of a job, like nodes=4; or options of the built-in job that it was, like learning_rate=1e-4.
            Maps, lists of paths and `resources` add to the run's. None changes nothing.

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
        takes = {*option_names(action), "data", "model", *_ALSO_TAKES[action]}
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
    inputs = {name: stored.place(name) for name in names} | {n: changes.pop(n) for n in _INPUTS if n in changes}
    source = changes.pop("model_zoo", None) or stored.source(
        "--model-zoo" if "model_def" in options else "--requirements"
    )
    given = as_settings(action, options | changes)
    model, zoo = (
        str(inputs.pop("model")),
        source if "model_def" in given or not run.record.job.get("requirements") else None,
    )
    job = build_job(action, inputs, model, zoo, given, target, read_data=False, uploaded=stored.uploaded)
    return job.replace(source=source)


def resumed_job(run: Run, target: Target, settings: dict[str, Any], changes: dict[str, Any]) -> Job:
    """The job that goes on from a run of a program: as that was, but for a job file's `settings` and the flags.

    Its source is the run's folder of code as it is now, as a run is often resumed after a fix.
    """
    if action := action_of(run):
        how = f"{action} --resume" if action in ("train", "predict") else f"rerun {run.id}"
        raise RankyardError(f"Run {run.id} is of `rankyard {action}`. Use: rankyard {how}")
    had = run.record.job["source"]
    source = changes.get("source") or settings.get("source") or (had if had and os.path.isdir(had) else None)
    given = {key: (settings.get(key) or {}) | (changes.get(key) or {}) for key in ("inputs", "mounts")}
    job = _program(run, target, given | {"source": source}).replace(**carried_over(run, target))
    maps = {key: settings.pop(key, None) for key in ("inputs", "mounts")}
    return job.replace(**settings).changed(**maps).changed(**changes)


def _program(run: Run, target: Target, changes: dict[str, Any]) -> Job:
    stored = StoredInputs(run, target, lambda name: f"--mount {name}" if name.startswith(MOUNT) else f"--input {name}")
    anew = {*(changes.get("inputs") or ()), *(MOUNT + os.path.normpath(path) for path in changes.get("mounts") or ())}
    inputs = {name: str(stored.place(name)) for name in run.record.inputs if name not in anew}
    values = {
        "command": run.record.job["command"],
        "source": changes.get("source") or stored.source("--source"),
        **split_inputs(inputs),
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
