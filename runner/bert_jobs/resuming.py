"""What a resumed training takes over from the earlier run, and what it may not change."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..base.terminal import say
from ..bert.input_names import Places, as_inputs, names_of
from ..bert.option import ACTIONS
from ..bert.position import STATE, Position
from ..bert.settings import OPTIONS, PROGRAM, Settings, flag
from ..contract.compatibility.training import upgrade_arguments, was_read_by_other_rules
from ..contract.run.checkpoints import whole_checkpoints
from ..contract.run.failures import RunState
from ..errors import RankyardError
from ..jobs.job import FLAGS, SET_WITH, BuiltInJob
from ..runs.run import Run
from ..runs.stored_inputs import StoredInputs
from ..target import Target
from .data_digest import are_comparable, listing_digest


class NothingLeft(RankyardError):
    """The run has done all that was asked for again."""


def action_of(run: Run) -> str | None:
    """train, evaluate, predict, mine or prepare. None if it ran a program of the user's."""
    command: list[str] = run.record.job.get("command", [])
    is_built_in = len(command) > 3 and command[:3] == list(PROGRAM) and "prepared" in run.record.job
    return command[3] if is_built_in and command[3] in ACTIONS else None


def is_training(run: Run) -> bool:
    return bool(run.record.job.get("command", [])[:4] == [*PROGRAM, "train"])


def settings_of(run: Run) -> Settings:
    """Those of any built-in job."""
    return Settings.parse(upgrade_arguments(run.record.job["command"][4:]))


def settings_to_resume(run: Run) -> Settings:
    if not is_training(run):
        raise RankyardError(f"Run {run.id} is not one of `rankyard train`. Resume it with: rankyard run --resume")
    if was_read_by_other_rules(run.record.job["command"]):
        say(f"Run {run.id} read its data as release 0.1 did. From here on it is read by today's rules.")
    return settings_of(run)


def position_of(run: Run) -> Position | None:
    """That of its newest checkpoint."""
    newest = next(whole_checkpoints(run.store), None)
    state = newest and run.read(newest.folder + STATE)
    try:
        return Position.in_state(state) if state else None
    except ValueError:  # The nodes pass over a damaged checkpoint, and say so.
        return None


def resumed_options(run: Run, before: Settings, given: dict[str, Any], position: Position | None) -> dict[str, Any]:
    earlier, may_change = asdict(before), {name for name, each in OPTIONS.items() if each.resume_may_change}
    if before.task == "mlm":
        may_change.remove("max_length")  # The text would be cut into other rows.
    if not position:
        may_change.remove("batch_size")  # Only the step tells the place in the rows.
    for name, value in given.items():
        if name not in may_change and value != earlier.get(name):
            had = "none" if earlier.get(name) is None else earlier[name]
            raise RankyardError(
                f"{flag(name)} is {value}, but run {run.id} had {had}, and its checkpoint depends on that. Leave it "
                f"out, or start new training from its weights: use --model {run.id} instead of --resume."
            )
    if given.keys() & {"max_steps", "epochs"}:
        earlier["max_steps"] = earlier["epochs"] = None
    if before.model_decides:
        earlier["model_decides"] = [name for name in before.model_decides if name not in given]
    return {name: value for name, value in earlier.items() if value is not None} | given


def options_to_predict_on(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    """The trainer compares the rows and the model with those of the answers so far."""
    if (action := action_of(run)) != "predict":
        raise RankyardError(f"Run {run.id} is of `rankyard {action or 'run'}`, and not of `rankyard predict`.")
    if run.status(explain=False).state == RunState.SUCCEEDED:
        raise NothingLeft(f"Nothing is left to predict: run {run.id} has answered every row.")
    earlier = asdict(settings_of(run))
    for name, value in given.items():
        if name not in ("batch_size", "micro_batch_size") and value != earlier[name]:
            raise RankyardError(
                f"{flag('task' if name == 'model_task' else name)} is {value}, but the answers of run {run.id} so far "
                "were made otherwise. Leave it out, or start again without --resume."
            )
    return {name: value for name, value in earlier.items() if value is not None} | given


def stored_places(run: Run, stored: StoredInputs, role: str) -> list[str]:
    return [place for name in names_of(role, run.record.job["inputs"]) if (place := stored.place(name))]


def require_same_data(run: Run, stored: StoredInputs, job: BuiltInJob, position: Position | None) -> None:
    """What cannot be told here, the trainer tells from the checkpoint's position, before its first step."""
    before, names = run.record.job["inputs"], names_of("data", job.inputs)
    problem = None if names == names_of("data", before) else "is not what"
    for name in names:
        recorded, digest = run.record.digests.get(name), job.digests.get(name)
        if not recorded and (copy := stored.stored(name)):  # What was uploaded can be hashed now.
            recorded = listing_digest(copy.listing)
        if digest and recorded and are_comparable(digest, recorded):
            problem = "is not what" if digest != recorded else problem
        elif not position and not recorded:  # Nothing could ever be compared, and its checkpoints must still open.
            say(f"Run {run.id} kept no hash of its data, so {job.inputs[name]} cannot be checked against it.")
        elif not position and not _is_at(before.get(name), job.inputs[name]):
            problem = problem or "cannot be compared with what"
    if problem:
        way_out = "Leave out --data to use the stored copy" if stored.stored("data") else "Put that data back"
        raise RankyardError(
            f"The data at {', '.join(job.inputs[name] for name in names)} {problem} run {run.id} trained on, so its "
            f"place in the rows would be lost. {way_out}, or start new training from a checkpoint's weights: "
            f"--model {run.id}/checkpoints/step-N"
        )


def _is_at(recorded: str | None, place: str) -> bool:
    return recorded in (place, os.path.abspath(place))


def names_other_data(run: Run, places: Mapping[str, Places | None]) -> bool:
    return not all(_is_at(run.record.job["inputs"].get(name), place) for name, place in as_inputs(places).items())


def carried_over(run: Run, target: Target) -> dict[str, Any]:
    """The earlier job's nodes, limits and so on."""
    own = {"command", "inputs", "mounts", "source", "prepared", "prepare_command", "only_prepares"}
    values = {key: value for key, value in run.record.job.items() if key not in own}
    if run.record.backend != target.backend:
        tied = {key: values.pop(key, None) for key, each in FLAGS.items() if each.of_backend}
        values = {key: value for key, value in values.items() if SET_WITH.get(key) not in tied}
        tied["resources"] = any(value is not None for value in (tied["resources"] or {}).values())
        if dropped := [flag(key) for key, value in tied.items() if value]:
            say(f"Run {run.id} was on another backend, so these are not carried over: {', '.join(dropped)}.")
    return values
