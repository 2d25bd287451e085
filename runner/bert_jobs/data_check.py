"""Checks local data files before a job that is paid for by the hour is submitted."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from ..base.terminal import say
from ..bert.settings import Settings
from ..errors import RankyardError
from ..jobs.inputs import local_input


def check_data(inputs: Mapping[str, str], settings: Settings, labels: Sequence[str], *, trains: bool) -> None:
    """`labels` are the model's, if it is a classifier. Data in S3 is checked only by the nodes that read it."""
    files = {role: data_files(role, given) for role, given in inputs.items() if not given.startswith("s3://")}
    if not files:
        return
    if not find_spec("pyarrow"):
        say("The data files are not checked before submitting, as that needs rankyard's bert extra.")
        return
    say("Checking the data files.")
    request = {"settings": settings.arguments(), "labels": labels, "trains": trains, "inputs": files}
    # In a process of its own, since the client does not load the trainer's libraries.
    command = [sys.executable, "-P", "-X", "utf8", "-m", "rankyard.runner.bert.data.check"]
    result = subprocess.run(command, input=json.dumps(request), stderr=subprocess.PIPE, encoding="utf-8")
    if result.returncode:
        raise RankyardError(result.stderr.strip() or f"The check of the data ended with code {result.returncode}.")


def data_files(role: str, given: str) -> list[tuple[str, str]]:
    """The path and the name of each. A bad link is refused, as rows would be missing, or be read many times over."""
    found = local_input(role, given)
    for name, what in found.bad_links().items():
        if _is_data(name):
            raise RankyardError(f"Input {role} is {given}, but {name} in it is {what}. Mend or remove that link.")
    files = [(str(path), name) for name, path in found.files().items() if found.single or _is_data(name)]
    if not files:
        raise RankyardError(f"Input {role} is {given}, but that has no data files. Check the path.")
    return files


def _is_data(name: str) -> bool:
    return not any(step.startswith((".", "_")) for step in name.split("/"))
