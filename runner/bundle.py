"""rankyard's own code as it travels to containers, and the command that starts one from it."""

from pathlib import Path

from .contract import bootstrap
from .contract.archives import archive

_RUNNER = Path(__file__).parent
_TRAVELLING = ("__init__.py", "errors.py", "contract/*.py", "node/**/*.py", "bert/**/*.py", "serve/**/*.py")


def own_code() -> bytes:
    """The parts of rankyard that run in containers."""
    paths = [path for pattern in _TRAVELLING for path in _RUNNER.glob(pattern)]
    return archive({f"rankyard/runner/{path.relative_to(_RUNNER).as_posix()}": path for path in paths})


def bootstrap_command(spec_address: str, spec_sha256: str) -> list[str]:
    return ["python3", "-c", Path(bootstrap.__file__).read_text(), bootstrap.FORMAT, spec_address, spec_sha256]
