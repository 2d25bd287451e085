"""A run's settings, under the names of the flags that give them."""

import shlex
from typing import Any

from ..base.units import parse_seconds, show_seconds
from ..bert.settings import options_of
from ..bert_jobs.models import hub_name
from ..bert_jobs.options import as_options, as_words
from ..bert_jobs.resuming import action_of, settings_of
from ..jobs.job import FLAGS, Job
from ..runs.run import Run

_DEFAULTS = Job(command=["?"]).model_dump(mode="json")


def built_in_options(run: Run, action: str) -> dict[str, Any]:
    return as_options(action, settings_of(run))


def _job(run: Run) -> dict[str, Any]:
    """A record leaves out some keys that are at their default."""
    return _DEFAULTS | run.record.job


def _flags(run: Run) -> dict[str, Any]:
    """Those that are given once, less any that are at their default."""
    job, action = _job(run), action_of(run)
    usual = {key: _DEFAULTS[key] for key, each in FLAGS.items() if not each.repeats and key != "source"}
    flags: dict[str, Any] = {"source": job["source"]}
    if action:
        options, inputs = built_in_options(run, action), job["inputs"]
        flags = {"task": options.get("task")} | {name: hub_name(place) or place for name, place in inputs.items()}
        flags |= {"model_zoo": job["source"] if options.get("model_def") else None, **options}
        usual["restore"] = job["restore"]
        if job["requirements"]:
            job["requirements"] = f"{job['source']}/{job['requirements']}"
        usual["name"] = options["task"] if action == "train" else action
        usual["ranks_per_node"] = 1 if action == "prepare" else None
    pools = job["pool"] if job["fallback"] is None else f"{run.record.pool or job['pool']},{','.join(job['fallback'])}"
    shown: dict[str, Any] = {
        "nodes": f"{job['min_nodes']}-{job['nodes']}" if job["min_nodes"] else job["nodes"],
        "pool": pools,
        "resources": ",".join(f"{key}={value}" for key, value in job["resources"].items() if value is not None) or None,
    }
    usual["resources"] = None
    for key, default in usual.items():
        if (value := shown.get(key, job[key])) != default:
            flags[key] = _duration(value) if FLAGS[key].is_duration else value
    return {name: value for name, value in flags.items() if value is not None}


def _duration(seconds: int) -> str:
    return text if parse_seconds(text := show_seconds(seconds)) == seconds else f"{seconds}s"


def command_for(run: Run) -> str:
    """Return the command that submits such a run, with the paths that its submitter had.

    Args:
        run: Any run.
    """
    record, job, action = run.record, _job(run), action_of(run)
    flags = _flags(run) | {"resume": record.resumed_from, "stack": record.stack}
    if not record.stack and run.backend.uses_image:
        flags["backend"] = record.backend
    words = ["rankyard", action or "run", *as_words(flags)]
    for key, each in FLAGS.items():
        if each.repeats and not (action and each.of_program):
            values = [f"{name}={value}" for name, value in job[key].items()] if each.is_map else job[key]
            words += [word for value in values for word in (each.names[0], value)]
    return shlex.join(words if action else [*words, "--", *job["command"]])


def compared_settings(run: Run) -> dict[str, Any]:
    """One value for each name, to set beside other runs'. A program's own flags count, as far as they can be told."""
    job, action = _job(run), action_of(run)
    found: dict[str, Any] = {"nodes": run.record.size}
    if action:
        settings = settings_of(run)
        found |= {name: getattr(settings, name) for name in ("task", *options_of(action))}
    found |= {name: value for name, value in _flags(run).items() if name not in ("name", "notify", "nodes")}
    found = {name.replace("_", "-"): value for name, value in found.items()}
    if not action:
        found |= {f"input {name}": given for name, given in run.record.inputs.items()} | _arguments(job["command"])
    return {**found, **job["environment"]}


def _arguments(command: list[str]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    rest: list[str] = []
    last: str | None = None
    for word in command:
        if word.startswith("--") and len(word) > 2:
            name, equals, value = word.partition("=")
            named[name], last = (value, None) if equals else (True, name)
        elif last:
            named[last], last = word, None
        else:
            rest.append(word)
    return {"command": shlex.join(rest)} | named
