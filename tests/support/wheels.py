"""Small packages for pip to install, as no test reaches a package index."""

import inspect
import zipfile
from pathlib import Path


def wheel(folder, name, version="1.0", *, requires=(), files=None, scripts=None):
    """Write a wheel, by default of one module that holds its VERSION, and return its path."""
    info = f"{name}-{version}.dist-info"
    files = dict(files or {f"{name}.py": f"VERSION = {version!r}\n"})
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files[f"{info}/METADATA"] = "\n".join([*headers, *(f"Requires-Dist: {each}" for each in requires)]) + "\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if scripts:
        files[f"{info}/entry_points.txt"] = "[console_scripts]\n" + "".join(f"{a} = {b}\n" for a, b in scripts.items())
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in files.items():
            archive.writestr(each, content)
    return path


_BACKEND = """

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    Path("src/built.py").write_text("VERSION = 'built'")
    return wheel(wheel_directory, "own", files={"own.pth": str(Path("src").resolve())}).name
"""


def editable_project(folder):
    """A project whose build needs no other package. It has the module `own`, and its build adds `built`."""
    (folder / "src").mkdir(parents=True)
    (folder / "src/own.py").write_text("VERSION = 'own'")
    (folder / "backend.py").write_text(
        f"import zipfile\nfrom pathlib import Path\n{inspect.getsource(wheel)}{_BACKEND}"
    )
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
