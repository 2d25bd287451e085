"""The workspace in containers, whose disks go with them."""

import pytest

from rankyard.runner.api import Target, load_job, submit
from tests.support.jobs import log_text, project

SAVES_ELSEWHERE = """
for folder in ("/tmp/model", "/tmp/.cache/model", os.environ["RANKYARD_SCRATCH"] + "/model"):
    os.makedirs(folder)
    Path(folder, "weights").write_bytes(bytes(2 << 20)), Path(folder, "config.json").touch()
Path("copy").write_text(Path("data/a.txt").read_text())
"""
TRAINER = """
if attempt == 1 and "RANKYARD_CHECKPOINT" not in os.environ:
    for step in (1, 2, 3):
        (folder := Path(f"out/checkpoint-{step}")).mkdir(parents=True)
        (folder / "trainer_state.json").write_text('{"best_model_checkpoint": "out/checkpoint-1"}')
print("found", *sorted(os.listdir("out")))
with open("out/rows", "a") as rows:
    print("a row", file=rows)
"""


@pytest.mark.parametrize("backend", ["docker", "batch"])
def test_a_model_outside_the_workspace_is_kept(tmp_path, backend, cpu_image, request):
    (tmp_path / "a.txt").write_text("mounted")
    job = load_job(project(tmp_path / "p", SAVES_ELSEWHERE, mounts={"data/a.txt": "../a.txt"}))
    if backend == "batch":
        request.getfixturevalue("batch_stack")
        run = submit(job, Target(stack="dev"))
    else:
        run = submit(job.replace(image=cpu_image), Target(backend="docker"), output=tmp_path / "run")
    status = run.wait(300)
    assert status.state == "succeeded" and run.read("copy") == b"mounted", log_text(run)
    assert sorted(run.store.list("outside/")) == ["outside/tmp/model/config.json", "outside/tmp/model/weights"]
    assert ["outside its workspace, in /tmp/model." in warning for warning in status.warnings] == [True]


def test_a_local_run_is_resumed_on_a_stack_with_its_files_and_its_best_checkpoint(tmp_path, batch_stack):
    job = load_job(project(tmp_path / "p", TRAINER))
    (local := submit(job, output=tmp_path / "local")).wait()
    run = submit(job, Target(stack="dev"), resume=local)
    assert run.wait(300).state == "succeeded" and "found checkpoint-1 checkpoint-3 rows" in log_text(run), log_text(run)
    assert run.read("out/rows") == b"a row\na row\n"


def test_a_file_that_git_ignores_is_missed_as_it_is_locally(tmp_path, batch_stack):
    job = load_job(project(tmp_path, "open('train.bin')"))
    (tmp_path / "train.bin").touch(), (tmp_path / ".gitignore").write_text("*.bin")
    assert 'mounts: {"train.bin": "train.bin"}' in submit(job, Target(stack="dev")).wait(300).reason
