"""What earlier jobs left on a warm instance."""

import os
import subprocess
import sys

CLAIMS = "import pathlib, sys; from rankyard.runner.node.staging.place import folder_on; "
CLAIMS += "print(folder_on(pathlib.Path(sys.argv[1])).name, flush=True); sys.stdin.read()"


def test_a_job_empties_the_disk_but_follows_no_link_and_spares_a_job_that_is_running(tmp_path):
    disk, shared = tmp_path / "scratch", tmp_path / "shared"
    for file in (disk / "job-0/source/out/ckpt.pt", disk / ".cache", shared / "precious"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    for link in (disk / "link", disk / "job-0/link"):
        link.symlink_to(shared)

    def job():
        return subprocess.Popen([sys.executable, "-c", CLAIMS, disk], stdin=-1, stdout=-1, text=True)

    with job() as first:
        assert first.stdout.readline() == "job-0\n"
        assert ([path.name for path in disk.rglob("*")], os.listdir(shared)) == (["job-0"], ["precious"])
        (disk / "job-0/in-use").touch()
        assert job().communicate()[0] == "job-1\n" and (disk / "job-0/in-use").exists()
    assert job().communicate()[0] == "job-0\n" and [path.name for path in disk.rglob("*")] == ["job-0"]
