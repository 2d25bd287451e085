"""What earlier jobs left on a warm instance."""

import os

from rankyard.runner.node.staging.scratch_disk import empty_and_lock


def test_a_job_empties_the_disk_but_follows_no_link_and_spares_a_job_that_is_running(tmp_path):
    disk, shared = tmp_path / "scratch", tmp_path / "shared"
    for file in (disk / "attempt-1-node-0-x/inputs/data", disk / ".cache", shared / "precious"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    for link in (disk / "link", disk / "attempt-1-node-0-x/link"):
        link.symlink_to(shared)

    first = empty_and_lock(disk)
    assert (os.listdir(disk), os.listdir(shared)) == ([], ["precious"])
    (disk / "in-use").touch()
    second = empty_and_lock(disk)
    os.close(first)
    os.close(empty_and_lock(disk))
    assert os.listdir(disk) == ["in-use"]
    os.close(second)
    os.close(empty_and_lock(disk))
    assert os.listdir(disk) == []
