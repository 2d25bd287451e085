"""Reads a job's data on this machine before the job is paid for, and says what was read."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..base.terminal import say
from ..bert.input_names import role_of
from ..bert.model_files import SMALL_FILES
from ..bert.settings import Settings, flag
from ..contract.data.file_selection import FileChoice, choose_files, is_hidden
from ..contract.job.spec import Input
from ..contract.storage.files import path_within
from ..contract.storage.listings import open_input
from ..contract.system.threads import in_parallel
from ..contract.text import show_bytes
from ..errors import RankyardError
from ..jobs.inputs import local_input
from ..target import Target
from .check_notes import CheckNotes, settings_to_check

_MOST_FETCHED = 256 * 2**20


def check_data(
    action: str,
    inputs: Mapping[str, str],
    settings: Settings,
    read_model: Callable[[str], bytes | None],
    *,
    fetch_with: Target | None,
) -> dict[str, Any]:
    """The summary's `data` and `eval_data`. Data in S3 is left to the nodes, unless it is small and may be fetched."""
    with tempfile.TemporaryDirectory(prefix="rankyard-check-") as scratch:
        chosen = {}
        for role, given in inputs.items():
            if not given.startswith("s3://"):
                paths = {name: path for path, name in data_files(role, given)}
                chosen[role] = _with_paths(_choose(role, paths, settings, os.path.isfile(given)), paths)
            elif fetch_with and (fetched := _fetch(role, given, settings, fetch_with, Path(scratch, role))):
                chosen[role] = fetched
        unread = {role_of(name) for name in inputs.keys() - chosen.keys()}  # A part of the rows would mislead.
        chosen = {name: files for name, files in chosen.items() if role_of(name) not in unread}
        if not chosen:
            return {}
        if not all(map(find_spec, ("torch", "transformers", "pyarrow"))):
            say("The data files are not checked before submitting, as that needs rankyard's bert extra.")
            return {}
        model_files = {name: content for name in SMALL_FILES if (content := read_model(name)) is not None}
        arguments = settings_to_check(settings).arguments()
        request = {"action": action, "settings": arguments, "inputs": chosen}
        answer = _answer(request, model_files, Path(scratch, "model"))
    for line in answer["description"].split("\n"):
        say(line)
    found: dict[str, Any] = answer["accounts"]
    return found


def _answer(request: dict[str, Any], model_files: Mapping[str, bytes], model: Path) -> dict[str, Any]:
    """The check's answer, as it was last time if nothing has changed. `model` is a folder to put those files in."""
    try:
        notes = CheckNotes(request, model_files)
    except OSError:  # The check says which file cannot be read, and what to do.
        notes = None
    if notes and (answer := notes.answer()):
        say("The data files are as they were when last checked.")
        return answer
    for name, content in model_files.items():
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_bytes(content)
    say("Checking the data files.")
    answer = _run_check(request | {"model": str(model), "known": notes.known_facts() if notes else {}})
    new_facts = answer.pop("new_facts")
    if notes:
        notes.keep(answer, new_facts)
    return answer


def _run_check(request: dict[str, Any]) -> dict[str, Any]:
    """In a process of its own, since the client does not load the trainer's libraries."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "rankyard.runner.bert.data.check"]
    environment = {"TRANSFORMERS_VERBOSITY": "error"} | dict(os.environ) | {"HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as answer:
        json.dump(request, given)
        given.seek(0)
        with subprocess.Popen(
            command, stdin=given, stdout=answer, stderr=subprocess.PIPE, env=environment, encoding="utf-8"
        ) as process:
            for line in process.stderr or ():
                say(line.rstrip("\n"))
        if process.returncode:
            raise RankyardError(f"The check of the data ended with code {process.returncode}.")
        answer.seek(0)
        found: dict[str, Any] = json.load(answer)
    if "error" in found:
        raise RankyardError(found["error"])
    return found


def _choose(role: str, names: Mapping[str, Any], settings: Settings, single: bool) -> FileChoice:
    return choose_files(names, task=settings.task, split=settings.for_input(role).split or "train", single=single)


def _with_paths(choice: FileChoice, paths: Mapping[str, str]) -> dict[str, Any]:
    sources = {source: {name: paths[name] for name in names} for source, names in choice.sources.items()}
    return {"sources": sources, "passed_over": choice.passed_over}


def _fetch(role: str, address: str, settings: Settings, target: Target, folder: Path) -> dict[str, Any] | None:
    from ..base.aws import FAILED_CALL

    try:
        store, listing = open_input(Input(address), target.aws.client("s3"))
        choice = _choose(role, listing.files, settings, listing.single)
        size = sum(listing.files[name].size for name in choice.files)
        if size <= _MOST_FETCHED:
            in_parallel(lambda name: store.get(name, path_within(folder, name)), choice.files)
            return _with_paths(choice, {name: str(folder / name) for name in choice.files})
        why = f"its {len(choice.files):,} file(s) hold {show_bytes(size)}. To see how it is read, give one of them"
    except FAILED_CALL as error:
        why = f"fetching it failed ({error})"
    say(f"{flag(role)} is not read here, as {why}.")
    return None


def data_files(role: str, given: str) -> list[tuple[str, str]]:
    """The path and the name of each. A bad link is refused, as rows would be missing, or be read many times over."""
    found = local_input(role, given)
    for name, what in found.bad_links().items():
        if not is_hidden(name):
            raise RankyardError(f"Input {role} is {given}, but {name} in it is {what}. Mend or remove that link.")
    files = [(str(path), name) for name, path in found.files().items() if found.single or not is_hidden(name)]
    if not files:
        raise RankyardError(f"Input {role} is {given}, but that has no data files. Check the path.")
    return files
