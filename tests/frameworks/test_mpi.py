"""Plain MPI programs, in C and Python, on Open MPI 4 and 5."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import pytest

from rankyard.runner.api import open_run
from rankyard.runner.contract.system.processes import kill_with_variable
from rankyard.runner.node.logs.log import Log
from rankyard.runner.node.ranks import mpi
from tests.frameworks.running import PROGRAMS, assert_collectives_ended
from tests.support.jobs import project
from tests.support.needs import require
from tests.support.rig import wait_until

pytestmark = pytest.mark.slow


class OpenMpi:
    """One release. rankyard takes the mpirun beside its Python, so release 4 needs a Python with none beside it."""

    def __init__(self, version, home):
        self.version, self.python, self.bin = version, Path(sys.executable), Path(sysconfig.get_path("scripts"))
        self.program, self.environment = home / "collectives", {}
        subprocess.run([self.bin / "mpicc", PROGRAMS / "collectives.c", "-o", self.program], check=True)
        if version == 4:
            venv.create(home, symlinks=True)
            packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
            (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
            self.python, self.bin = home / "bin/python", Path("/usr/bin")
            # The two have one binary interface, so the same programs serve.
            self.environment = {"LD_PRELOAD": str(next(Path("/usr/lib").glob("*/libmpi.so.40")))}

    def run(self, folder, *command, **settings):
        project(
            folder,
            "",
            command=list(map(str, command)),
            attempts=1,
            stall_timeout=60,
            environment=self.environment,
            **settings,
        )
        rankyard = [self.python, "-c", "from rankyard.runner.cli.main import main; main()"]
        environment = os.environ | {"PATH": "/usr/bin:/bin"}
        return subprocess.run(
            [*rankyard, "run", "-o", "out"], cwd=folder, env=environment, capture_output=True, text=True
        )


@pytest.fixture(scope="module", params=[4, 5], ids="Open MPI {}".format)
def open_mpi(request, tmp_path_factory):
    require("gcc", shutil.which("gcc"), "install it")
    if request.param == 4:
        require("Open MPI 4", shutil.which("orted", path="/usr/bin"), "install it in /usr/bin, as openmpi-bin does")
    return OpenMpi(request.param, tmp_path_factory.mktemp("mpi"))


@pytest.mark.parametrize("language", ["C", "Python"])
@pytest.mark.parametrize(("nodes", "ranks"), [(1, 2), (2, 1), (2, 2), (3, 1)])
def test_collectives_end_and_the_ranks_agree_on_who_is_local(tmp_path, open_mpi, language, nodes, ranks):
    command = [open_mpi.program] if language == "C" else [open_mpi.python, PROGRAMS / "collectives.py"]

    done = open_mpi.run(tmp_path, *command, nodes=nodes, ranks_per_node=ranks)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Open MPI v{open_mpi.version}." in done.stdout
    sharing = 1 if open_mpi.version == 5 and nodes > 1 else ranks
    assert_collectives_ended(done.stdout, size=nodes * ranks, sharing=sharing)


def test_spawning_fails_at_once_although_the_ranks_wait_for_each_other(tmp_path, open_mpi):
    done = open_mpi.run(tmp_path, open_mpi.program, "spawn", nodes=2)

    failure = open_run(str(tmp_path / "out")).attempts()[0].failure
    assert failure.kind == "program" and re.search("MPI_Comm_spawn.*ranks_per_node", failure.message), done.stdout


def test_more_than_128_nodes_are_all_asked_for_a_daemon(open_mpi, monkeypatch):
    monkeypatch.setattr(mpi, "find_mpirun", lambda: (str(open_mpi.bin / "mpirun"), open_mpi.version))
    reports = []
    with tempfile.TemporaryDirectory(dir="/tmp") as private:
        main = mpi.Mpi(Path(private), Log(), lambda kind, **fields: reports.append(fields.get("target", fields)))
        main.start_mpirun(["unused"] * 130, 1, mpi.outward_interface())
        try:
            wait_until(lambda: len(reports) == 129 or any(isinstance(each, dict) for each in reports), 120)
            asked = list(reports)
        finally:
            main.end()
            kill_with_variable("TMPDIR", private)  # Each stand-in for ssh has a process group of its own.
    assert sorted(asked, key=str) == sorted(range(1, 130), key=str)
