"""What to add to a program's failure when its workspace is the likely cause."""

import re

from ...contract.job.left_out import mount_advice, named_in
from ...contract.job.spec import Spec

_MISSING = re.compile(r"(?i)no such file|not ?found|not exist|unable to find|can(no|')t (find|open|load)|not a local")
_IN_THE_WAY = re.compile(r"FileExistsError|File exists|already exists|(is )?not empty")


def workspace_advice(error: str, spec: Spec, *, has_restored: bool) -> str:
    if _MISSING.search(error) and (path := named_in(error, spec.left_out)):
        return f" Files at {path} in your source folder did not travel with the run. {mount_advice(path)}"
    if has_restored and _IN_THE_WAY.search(error):
        return " Its earlier files were brought back. If it needs an unused folder, pass --restore checkpoint."
    return ""
