"""`requirements` from the job file to the ranks, on each backend."""

import json
import subprocess
import sys

import boto3
import pytest

from tests.support.jobs import project
from tests.support.rig import ROOT, rankyard
from tests.support.tiny_model import make_tiny_model
from tests.support.wheels import editable_project, wheel

pytestmark = pytest.mark.slow

PROGRAM = """
import built, lib, own, subprocess
from importlib.metadata import version
{}
tool = subprocess.check_output("tool", text=True).strip()
(run_dir / f"{{rank}}.json").write_text(json.dumps([lib.VERSION, own.VERSION, tool, version("torch") != "99"]))
"""
EXPECTED = ["1.0", "own", "tool", True]


def project_with_requirements(folder, more="", **job):
    job |= {"inputs": {"more": "../more"}, "environment": {"PIP_FIND_LINKS": "$(RANKYARD_INPUT_MORE)"}}
    file = project(folder, PROGRAM.format(more), nodes=2, requirements="requirements.txt", **job)
    wheel(folder / "wheels", "torch", "99")
    wheel(folder.parent / "more", "lib", requires=["torch"])
    wheel(folder / "wheels", "tool", files={"tool.py": "def main(): print('tool')"}, scripts={"tool": "tool:main"})
    editable_project(folder / "own")
    (folder / "requirements.txt").write_text("--no-index\n-f wheels\nlib\ntool\n-e ./own\n")
    return file


def succeed(file, output, *flags):
    done = rankyard("run", "-f", file, "-o", output, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [json.loads((output / f"{rank}.json").read_text()) for rank in range(2)] == [EXPECTED] * 2
    assert json.loads((output / "rankyard-packages.json").read_text())["installed"].keys() == {"lib", "tool", "own"}
    assert "warning" not in done.stderr
    return done.stdout + done.stderr


def test_on_this_machine_the_users_environment_stays_as_it_is(tmp_path):
    file = project_with_requirements(tmp_path / "p", "from mpi4py import MPI; assert MPI.COMM_WORLD.Get_size() == 2")
    assert succeed(file, tmp_path / "run").count("Successfully installed") == 1
    assert subprocess.run([sys.executable, "-c", "import lib"], capture_output=True).returncode == 1


def test_a_failed_install_fails_the_run_with_pips_reason(tmp_path):
    file = project(tmp_path, "print('it ran')")
    (tmp_path / "more.txt").write_text("--no-index\nno-such-package\n")
    done = rankyard("run", "-f", file, "--requirements", "more.txt", cwd=tmp_path)
    assert done.returncode == 1 and "it ran" not in done.stdout and "attempt 2" not in done.stderr
    assert "No matching distribution found for no-such-package" in done.stderr.partition(" failed. ")[2]


def test_in_docker(tmp_path, cpu_image):
    succeed(project_with_requirements(tmp_path / "p", image=cpu_image), tmp_path / "run", "-b", "docker")


def test_on_batch_the_main_node_installs_and_shares_no_cache(tmp_path, batch_stack):
    file = project_with_requirements(tmp_path / "p")
    assert succeed(file, tmp_path / "run", "--stack", "dev").count("Successfully installed") == 1
    assert boto3.client("s3").list_objects_v2(Bucket=batch_stack.bucket, Prefix="prepared/packages/")["KeyCount"] == 0


def test_a_built_in_job_takes_requirements_and_a_job_file_and_resumes_with_them(tmp_path):
    wheel(tmp_path / "wheels", "lib")
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/requirements.txt").write_text(f"--no-index\n-f {tmp_path / 'wheels'}\nlib\n")
    (tmp_path / "jobs/small.yaml").write_text("requirements: requirements.txt\nattempts: 2\nname: mine\n")
    train = ["train", "--task=mlm", f"--data={ROOT}/examples/demo.txt", f"--model={make_tiny_model(tmp_path / 'tiny')}"]
    train += ["--max-steps=2", "--batch-size=2", "--max-length=16", "-f", tmp_path / "jobs/small.yaml", "--attempts=1"]
    for name, flags in (("first", train), ("second", ["train", "--resume", tmp_path / "first", "--max-steps=3"])):
        done = rankyard(*flags, "-o", tmp_path / name)
        assert done.returncode == 0 and "Packages for this run: lib 1.0" in done.stdout, done.stdout + done.stderr
        job = json.loads((tmp_path / name / "run.json").read_text())["job"]
        assert (job["name"], job["attempts"]) == ("mine", 1)

    (tmp_path / "jobs/small.yaml").write_text("command: [python3, p.py]\n")
    assert "has command, which a built-in job sets itself" in rankyard(*train).stderr
