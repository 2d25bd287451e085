"""The variables in a job's command and environment: which are refused, and which will not do what they seem to."""

import difflib
import posixpath
import re
from collections.abc import Iterator, Mapping

from ..contract.job.variables import ALWAYS_SET, CHECKPOINT, OWN_NAME, SHARED_DIR, names_in, variable_for
from .job import BuiltInJob, Job

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_BARE = re.compile(rf"\$\{{?({OWN_NAME})\b")
_ANY_REFERENCE = re.compile(r"(?P<escape>\$)?\$\((?P<name>\w+)\)")


def _shell_text(command: list[str]) -> str | None:
    """The word that a shell reads, in a command like `sh -c TEXT`."""
    shell = next((index for index, word in enumerate(command) if posixpath.basename(word) in _SHELLS), len(command))
    for index in range(shell + 1, len(command) - 1):
        if re.fullmatch(r"-[a-z]*c[a-z]*", command[index]):
            return command[index + 1]
    return None


def with_own_values(job: Job) -> Job:
    """The job as the nodes get it: `$(NAME)` has its value wherever NAME is another variable of its `environment`.

    The run's record keeps the names, so that a rerun can give them other values.
    """
    values = {name: value for name, value in job.environment.items() if not re.fullmatch(OWN_NAME, name)}
    environment = {name: _filled(value, _without(values, name)) for name, value in job.environment.items()}
    command = job.command if isinstance(job, BuiltInJob) else [_filled(word, values) for word in job.command]
    return job.replace(command=command, environment=environment)


def _filled(text: str, values: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        if (name := found["name"]) not in values:
            return found[0]
        return f"$({name})" if found["escape"] else _filled(values[name], _without(values, name))

    return _ANY_REFERENCE.sub(value_of, text)


def _without(values: Mapping[str, str], name: str) -> dict[str, str]:
    return {other: value for other, value in values.items() if other != name}


def texts_of(job: Job) -> Iterator[tuple[str, str]]:
    """Each text in which `$(NAME)` is expanded, with its key. A built-in job's arguments stay as typed."""
    if not isinstance(job, BuiltInJob):
        yield from (("command", word) for word in job.command)
    yield from ((f"environment.{name}", value) for name, value in job.environment.items())


def variable_problems(job: Job) -> list[str]:
    inputs = [variable_for("INPUT", name) for name in job.inputs]
    known, found = [*ALWAYS_SET, CHECKPOINT, SHARED_DIR, *inputs], []
    for key, text in texts_of(job):
        for name in names_in(text):
            if name in known:
                continue
            if name.startswith("RANKYARD_INPUT_"):
                advice = f"Add it to `inputs`, which now give {', '.join(inputs) or 'nothing'}."
            else:
                advice = f"The nearest is $({difflib.get_close_matches(name, known, 1, cutoff=0)[0]})."
            found.append(f"{key} uses $({name}), but there is no such variable. {advice} $$({name}) is plain text.")
    alone = f"$({CHECKPOINT})"
    if names_in(job.command[0]) == [CHECKPOINT]:
        found.append(f"The command starts with {job.command[0]}, but there may be no checkpoint. Name a program first.")
    for flag, word in zip(job.command, job.command[1:], strict=False):
        if word.startswith(alone) and re.fullmatch(r"--?\w[\w.-]*", flag) and word != _shell_text(job.command):
            found.append(
                f"command has {flag} {word}, which with no checkpoint would leave {flag} without a value. "
                f"Write them as one word, which is then left out whole: {flag}={word}"
            )
    return list(dict.fromkeys(found))


def variable_notices(job: Job) -> list[str]:
    found, read_by_shell = [], _shell_text(job.command)
    for key, text in texts_of(job):
        if key == "command" and text == read_by_shell:
            continue
        own = _without(job.environment, key.removeprefix("environment."))
        for name in [*_BARE.findall(text), *(name for name in re.findall(r"\$\{?(\w+)", text) if name in own)]:
            found.append(f"No shell reads {key}, so ${name} reaches the program as it is. For its value: $({name}).")
        for escape, name in _ANY_REFERENCE.findall(text):
            if name in job.secrets:
                found.append(
                    f"$({name}) in {key} reaches the program as it is, since a secret is never put in. "
                    "Have the program read it from its environment."
                )
            elif name.isupper() and not (escape or name in own or re.fullmatch(OWN_NAME, name)):
                found.append(
                    f"$({name}) in {key} reaches the program as it is, since only rankyard's variables and the job's "
                    "other ones are put in. Those come from `environment`, --env and --sweep."
                )
    return list(dict.fromkeys(found))
