"""Release 0.1 and the working tree, each installed in an environment of its own, with no network."""

import hashlib
import json
import os
import shutil
import site
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

from tests.support.needs import require
from tests.support.rig import ROOT

COMMITS = {"0.1": "b7ed0b0"}
# Every Python of an environment loads this, and so notes where it finds rankyard.
_WITNESS = """
import json, os, sys
from importlib.machinery import PathFinder

class Witness:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "rankyard.runner" or not (spec := PathFinder.find_spec(name, path)):
            return None
        with open(os.path.join(sys.prefix, "imports.jsonl"), "a") as file:
            file.write(json.dumps({"command": " ".join(sys.orig_argv), "file": spec.origin}) + "\\n")
        return spec

sys.meta_path.insert(0, Witness)
"""


def check_out(release, folder):
    """Write a release's source into `folder`, and return that. The test is skipped if git does not have it."""
    commit, git = COMMITS[release], ["git", "-C", ROOT]
    found = shutil.which("git") and not subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode
    require("git history", found, f"release {release} is commit {commit}, so use a full clone")
    archive = subprocess.run([*git, "archive", commit], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive, check=True)
    return folder


class Environment:
    """A virtual environment with the rankyard of `source`. All other packages are those that run the tests."""

    def __init__(self, folder, source):
        self.folder, self.python = folder, folder / "bin/python"
        venv.create(folder, symlinks=True)
        self._packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        self._imports = folder / "imports.jsonl"
        # Python reads no .pth file in a folder that is named like this, so the editable install stays out of sight.
        (self._packages / "borrowed.pth").write_text("\n".join([*site.getsitepackages(), "import import_witness\n"]))
        (self._packages / "import_witness.py").write_text(_WITNESS)
        self.install(source)

    def install(self, source):
        """Replace rankyard in place, as `pip install --upgrade` would."""
        project = tomllib.loads((source / "pyproject.toml").read_text())
        shutil.rmtree(self._packages / "rankyard", ignore_errors=True)
        for package, folder in project["tool"]["setuptools"]["package-dir"].items():
            shutil.copytree(source / folder, self._packages.joinpath(*package.split(".")))
        module, function = project["project"]["scripts"]["rankyard"].split(":")
        self._script = self.folder / "bin/rankyard"
        self._script.write_text(f"import sys\nfrom {module} import {function}\nsys.exit({function}())\n")
        self._imports.write_text("")

    def start(self, *arguments, cwd, env=None, stderr=subprocess.STDOUT):
        """The rankyard command, in the background."""
        path = [self.folder / "bin", sysconfig.get_path("scripts"), os.environ["PATH"]]  # The second has mpirun.
        activated = {"PATH": os.pathsep.join(map(str, path)), "VIRTUAL_ENV": str(self.folder), "PYTHONPATH": ""}
        return subprocess.Popen(
            [self.python, self._script, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | activated | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def rankyard(self, *arguments, cwd, env=None, code=0):
        """What the command prints on stdout. It must exit with `code`."""
        process = self.start(*arguments, cwd=cwd, env=env, stderr=subprocess.PIPE)
        try:
            printed, said = process.communicate()
        finally:
            process.kill()
        assert process.returncode == code and "Traceback" not in said, f"{process.args}\n{printed}\n{said}"
        return printed

    def importers(self):
        """The command of each process that has imported rankyard since the install. All must have found this copy."""
        imports = [json.loads(line) for line in self._imports.read_text().splitlines()]
        assert [each for each in imports if not Path(each["file"]).is_relative_to(self._packages)] == []
        return [each["command"] for each in imports]

    def holds(self, hashes):
        """Whether these files, given as paths within rankyard.runner with their SHA-256, are all this copy's."""
        runner = self._packages / "rankyard/runner"
        own = {path.relative_to(runner).as_posix(): path.read_bytes() for path in runner.rglob("*.py")}
        return bool(hashes) and all(
            name in own and hashlib.sha256(own[name]).hexdigest() == digest for name, digest in hashes.items()
        )
