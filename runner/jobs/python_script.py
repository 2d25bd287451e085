"""Points out what a job's Python script seems to lack for several ranks. Only that one file is read, as text."""

import posixpath
import re

from ..contract.job.launchers import PYTHON, program_index
from ..contract.job.spec import Spec
from .command import read_script
from .job import Job


def python_script_notices(job: Job, spec: Spec) -> list[str]:
    program, *arguments = job.command[program_index(job.command) :]
    script = next((word for word in arguments if word != "-u"), "")
    if spec.world_size == 1 or not PYTHON.fullmatch(posixpath.basename(program)) or not script.endswith(".py"):
        return []
    text, found = read_script(job, script), []
    if _imports(text, "mpi4py") and not re.search(r"excepthook|\.Abort\(", text):
        found.append(
            f"{script} uses mpi4py, where a rank that raises an exception waits for the others until stall_timeout. "
            f"To fail at once, run: {program} -m mpi4py {script}"
        )
    knows_nodes = "num_nodes" in " ".join([text, *arguments]) or "LightningCLI" in text
    if spec.nodes > 1 and _imports(text, "(pytorch_)?lightning") and "Trainer(" in text and not knows_nodes:
        found.append(
            f"{script} does not give Lightning num_nodes, so each of the {spec.nodes} nodes may train alone. "
            'Pass Trainer num_nodes, from $(RANKYARD_NODES), and strategy="ddp".'
        )
    return found


def _imports(text: str, module: str) -> bool:
    return bool(re.search(rf"(?m)^[ \t]*(import|from) +{module}\b", text))
