"""The requirements of a written project: this very rankyard, in a form that a teammate can install."""

import base64
import hashlib
import io
import json
import os
import re
import zipfile
from importlib import metadata
from pathlib import Path

from ..errors import RankyardError
from .project import REQUIREMENTS, REQUIREMENTS_APART

_PACKAGES = ("components", "runner")
_RUNNER = Path(__file__).resolve().parents[1]
# A newer one of these may plan changes that nobody asked for.
_PINNED = ("pulumi", "pulumi-aws", "pulumi-docker", "pydantic", "boto3")
# The lines that `requirement_files` writes, in any release. The user may add others around them.
_OUR_LINES = re.compile(
    rb"(?m)^(# rankyard was installed .*\n)?(\./vendor/rankyard-\S+\[infra\]|rankyard\[infra\] @ \S+)\r?\n"
    + b"".join(rb"%s==\S+\r?$\n?" % name.encode() for name in _PINNED)
)


def requirement_files(folder: Path) -> dict[str, bytes]:
    """The project's requirements, with a wheel unless rankyard came from an address that others can reach."""
    # In a clone, the egg-info that the build left behind would be found first. No wheel can be made from that.
    installed = next(each for each in metadata.distributions(name="rankyard") if each.read_text("METADATA"))
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url, files = origin.get("url", "file:"), {}
    if url.startswith("file:"):
        name = f"vendor/rankyard-{installed.version}-py3-none-any.whl"
        files[name] = _wheel(installed)
        lines = ["# rankyard was installed from a folder or a file, so a copy of it is in vendor/.", f"./{name}[infra]"]
    elif vcs := origin.get("vcs_info"):
        lines = [f"rankyard[infra] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    else:
        digest = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
        lines = [f"rankyard[infra] @ {url}" + (f"#sha256={digest}" if digest else "")]
    lines += [f"{name}=={metadata.version(name)}" for name in _PINNED]
    return _placed("".join(f"{line}\n" for line in lines).encode(), folder) | files


def _placed(ours: bytes, folder: Path) -> dict[str, bytes]:
    """Our lines take the place of our earlier ones, or else get a new file. No other line is touched."""
    for name in (REQUIREMENTS_APART, REQUIREMENTS):
        if (path := folder / name).is_file() and (earlier := _OUR_LINES.search(text := path.read_bytes())):
            return {name: text[: earlier.start()] + ours + text[earlier.end() :]}
    for name in (REQUIREMENTS, REQUIREMENTS_APART):
        if not os.path.lexists(folder / name):
            return {name: ours}
    raise RankyardError(
        f"{folder} has its own {REQUIREMENTS} and {REQUIREMENTS_APART}, so nothing was written. Rename the second."
    )


def _wheel(installed: metadata.Distribution) -> bytes:
    """The installed code, packed again. The same code always gives the same bytes."""
    contents = {}
    for package in _PACKAGES:
        for path in sorted((_RUNNER.parent / package).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                contents[f"rankyard/{path.relative_to(_RUNNER.parent).as_posix()}"] = path.read_bytes()
    info = f"rankyard-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            contents[f"{info}/{name}"] = text.encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: rankyard\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in contents.items()]
    contents[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, content in contents.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
