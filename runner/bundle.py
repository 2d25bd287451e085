"""rankyard's own code as it travels to containers and to Lambda, and the command that starts a container from it."""

import hashlib
import io
import zipfile
from pathlib import Path

from .contract.job import bootstrap
from .contract.storage.archives import archive

_RUNNER = Path(__file__).parent
_TRAVELLING = ("__init__.py", "errors.py", "contract/**/*.py", "node/**/*.py", "bert/**/*.py", "serve/**/*.py")
_CONTROLLER = ("__init__.py", "errors.py", "contract/**/*.py", "controller/**/*.py")
CONTROLLER_HANDLER = "rankyard.runner.controller.handler.handle"
RETENTION_HANDLER = "rankyard.runner.controller.retention.handle"


def own_code() -> bytes:
    """The parts of rankyard that run in containers."""
    return archive({_name(path): path for path in _travelling()})


def own_code_digest() -> str:
    """Changes when any of those does. It is quicker than packing them."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(_travelling()))).hexdigest()


def _travelling() -> list[Path]:
    return [path for pattern in _TRAVELLING for path in _RUNNER.glob(pattern)]


def controller_code() -> bytes:
    """The Lambda function's zip. Its bytes depend only on the files' names and contents."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        for path in (path for pattern in _CONTROLLER for path in sorted(_RUNNER.glob(pattern))):
            entry = zipfile.ZipInfo(_name(path))
            entry.create_system, entry.external_attr = 3, 0o644 << 16  # Unix's modes: Lambda runs as another user.
            packed.writestr(entry, path.read_bytes())
    return buffer.getvalue()


def _name(path: Path) -> str:
    return f"rankyard/runner/{path.relative_to(_RUNNER).as_posix()}"


def bootstrap_command(spec_address: str, spec_sha256: str) -> list[str]:
    return ["python3", "-c", Path(bootstrap.__file__).read_text(), bootstrap.FORMAT, spec_address, spec_sha256]
