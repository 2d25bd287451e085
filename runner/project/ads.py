"""Converts Oracle ADS's config.ini and train.yaml."""

import configparser
import re
import shlex
from typing import Any

from ..errors import RankyardError
from ..images.names import unaccented
from ..jobs.job import Job
from .conversion import Conversion

_OCI = "it means nothing on AWS"
_REASONS = {
    "shapeName": "choose a pool with a like instance type, and name it in `pool`",
    "blockStorageSize": "set the pool's rootVolumeGiB in the stack",
    "workDir": "each run has its own folder, $RANKYARD_RUN_DIR",
    "ps": "only TensorFlow has parameter servers",
    "oci_key_mnt": "nodes use the pool's role, so no keys are mounted",
}
_FRAMEWORKS = ("pytorch", "horovod", "tensorflow", "dask")
# ADS starts a Dask cluster, runs the program once beside its scheduler, and then ends the cluster.
_DASK_CLUSTER = "; ".join(
    [
        'export DASK_SCHEDULER_ADDRESS="$SCHEDULER_IP:$SCHEDULER_PORT"',
        'if [ "$RANK" != 0 ]; then exec dask worker --no-dashboard; fi',
        'dask scheduler --port "$SCHEDULER_PORT" & scheduler=$!',
        'dask worker --no-dashboard & ready="import distributed; distributed.Client().wait_for_workers($WORLD_SIZE)"',
        'python3 -c "$ready" && "$@" || exit',
        'kill "$scheduler"',
        "wait",
    ]
)


def convert_config(config: configparser.ConfigParser) -> Conversion:
    result = Conversion()
    for section in config.sections():
        for key, written in config[section].items():
            value = written.strip("\"'")
            if section.lower() != "main":
                result.drop(f"{section}.{key}")
            elif not value:
                continue
            elif key == "registry":
                result.set_registry(key, value.rstrip("/"))
            elif key in ("tag", "dockerfile"):
                result.set_image(key, key, value)
            elif key == "source_folder":
                result.job["source"] = value
            else:
                result.drop(key, _REASONS.get(key, "it has no equivalent"))
    return result


class _Section:
    """One YAML map of the file. Reading a key removes it, so those that remain at the end were not converted."""

    def __init__(self, values: Any, path: str) -> None:
        if not isinstance(values, dict | None):
            raise RankyardError(f"{path.rstrip('.')} must be a map of keys and values. Check its indentation.")
        self._values = dict(values or {})
        self.path = path
        self._sections: list[_Section] = []

    def take(self, key: str, *kinds: type) -> Any:
        """Remove and return a value, which must be one of `kinds`, or by default text. None if it is missing."""
        value = self._values.pop(key, None)
        if value is not None and not isinstance(value, kinds or str):
            raise RankyardError(
                f"{self.path}{key} must be {'a list' if kinds else 'one value'}. Check its indentation."
            )
        return value

    def section(self, key: str) -> "_Section":
        self._sections.append(_Section(self._values.pop(key, None), f"{self.path}{key}."))
        return self._sections[-1]

    def drop_the_rest(self, result: Conversion) -> None:
        for key, value in self._values.items():
            if key not in ("kind", "apiVersion", "type") and value not in (None, [], {}):
                reason = _OCI if str(key).endswith("Id") else "it has no equivalent"
                result.drop(f"{self.path}{key}", _REASONS.get(key, reason))
        for section in self._sections:
            section.drop_the_rest(result)


def convert_job(document: dict[str, Any]) -> Conversion:
    """Convert train.yaml. Its scalars must be the text that was written, so that an argument of 0.10 stays 0.10."""
    result = Conversion()
    top = _Section(document, "")
    spec = top.section("spec")
    infrastructure = spec.section("infrastructure").section("spec")
    framework = spec.section("cluster")
    cluster = framework.section("spec")
    runtime = spec.section("runtime").section("spec")

    kind = (framework.take("kind") or "pytorch").lower()
    if kind not in _FRAMEWORKS:
        result.drop(f"{framework.path}kind", f"nothing is set up for {kind}; every rank simply runs the command")
    result.job["command"] = _command(runtime, result)
    result.job["nodes"] = _replicas(cluster.section("main"), 1) + _replicas(cluster.section("worker"), 0)
    if kind in ("tensorflow", "dask"):
        result.job["ranks_per_node"] = 1  # As in ADS, one process has the whole node.
    if kind == "tensorflow" and (servers := _replicas(cluster.section("ps"), 0)):
        result.job["nodes"] += servers
        result.job["parameter_servers"] = servers
    _convert_name(infrastructure, cluster, result)
    if image := cluster.take("image"):
        if ".ocir.io/" in image or "<" in image:
            result.drop(f"{cluster.path}image", 'Batch cannot pull it, so "@image" builds the project\'s own')
        else:
            result.job["image"] = image
    # ADS keeps what a program writes in this folder.
    result.job["environment"] = {"OCI__SYNC_DIR": "$(RANKYARD_RUN_DIR)"}
    if kind == "dask":
        _add_dask_cluster(result)
    result.job["environment"] |= _environment(cluster.section("config"), result) | _environment(runtime, result)
    top.drop_the_rest(result)
    return result


def _add_dask_cluster(result: Conversion) -> None:
    result.job["command"] = ["sh", "-c", _DASK_CLUSTER, "dask-cluster", *result.job["command"]]
    result.job["environment"] |= {"SCHEDULER_IP": "$(MASTER_ADDR)", "SCHEDULER_PORT": "8786"}
    result.notes.append(
        "The command starts a Dask worker on every node, and the scheduler and your program on the main node. "
        "The image needs dask[distributed]."
    )


def _convert_name(infrastructure: _Section, cluster: _Section, result: Conversion) -> None:
    names = [name for name in (infrastructure.take("displayName"), cluster.take("name")) if name]
    if not names:
        return
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented(names[0])).strip("-_")[:64]
    if name:
        result.job["name"] = name
    else:
        result.drop(f"{infrastructure.path}displayName", "a job's name is made of Latin letters, digits, - and _")
    if len(set(names)) > 1:
        result.drop(f"{cluster.path}name", "a job has one name, which is taken from displayName")


def _command(runtime: _Section, result: Conversion) -> list[str]:
    program = runtime.take("entryPoint")
    if not program:
        raise RankyardError(f"{runtime.path}entryPoint is missing, so there is no program to run. Add it.")
    arguments = runtime.take("args", list, str) or []
    if isinstance(arguments, str):
        arguments = _words(arguments, f"{runtime.path}args")
    if not all(isinstance(word, str) for word in arguments):
        raise RankyardError(f"{runtime.path}args holds a list, a map or a null. Put each argument in quotes.")
    arguments += _words(runtime.take("kwargs") or "", f"{runtime.path}kwargs")
    if any("$" in word for word in arguments):
        result.notes.append("No shell reads the arguments, so each $NAME in them reaches the program as it is.")
    if any(word.startswith("oci://") or "=oci://" in word for word in arguments):
        result.notes.append("The command names oci:// data. Copy it to S3, and list it under `inputs`.")
    # ADS copies the source folder to /code. Here the command starts in that folder.
    words = [re.sub(r"^(--[\w-]+=)?/code/(?=.)", r"\1", word) for word in (program, *arguments)]
    return ["bash" if program.endswith(".sh") else "python3", *words]


def _words(text: str, key: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise RankyardError(f"{key} cannot be split into words ({error}). Mend its quotes.") from None


def _replicas(role: _Section, default: int) -> int:
    written = role.take("replicas")
    if written is not None and not re.fullmatch(r"[0-9]{1,6}(\.0*)?", written.strip()):
        raise RankyardError(f"{role.path}replicas is {written!r}, but it must be a whole number, such as 2.")
    return default if written is None else int(float(written))


def _environment(section: _Section, result: Conversion) -> dict[str, str]:
    variables = {}
    for index, item in enumerate(section.take("env", list) or []):
        entry = _Section(item, f"{section.path}env.{index}.")
        name, value = entry.take("name"), entry.take("value") or ""
        key = f"{section.path}env.{name or index}"
        if name == "OCI__SYNC_DIR":
            result.drop(key, "it now names the run's own folder, whose files are kept")
            continue
        if not name or name.startswith("OCI_"):
            result.drop(key, _OCI if name else "it has no name")
            continue
        try:
            Job(command=["true"]).replace(environment={name: value})
        except RankyardError:
            result.drop(key, "the launcher sets that variable itself, or it is not a variable's name")
            continue
        variables[name] = value
        if value.startswith("oci://"):
            result.notes.append(f"{name} names oci:// data. Copy it to S3, and list it under `inputs`.")
    return variables
