"""What a program writes in its source folder, on this machine."""

import json

import pytest

from rankyard.runner.api import load_job, plan, submit
from rankyard.runner.jobs.source import source_files
from tests.support.jobs import project
from tests.support.rig import rankyard

WRITES = """
Path("out").mkdir(exist_ok=True)
time.sleep(rank)  # The main node's rank ends first.
Path(f"out/model-{rank}.bin").write_bytes(bytes(1024))
if rank == 0:
    Path("plots/a").mkdir(parents=True)
    Path("plots/a/loss.png").write_bytes(bytes(2048))
    Path("lib/notes.txt").write_text("x")
    Path(sys.argv[1].partition("=")[2]).write_text("far away")
"""


def test_declared_files_are_kept_and_the_others_are_named_with_the_line_to_add(tmp_path):
    command = ["python3", "p.py", f"--save={tmp_path / 'elsewhere.bin'}"]
    file = project(tmp_path / "p", WRITES, nodes=2, command=command, artifacts=["uot"])
    (tmp_path / "p/lib").mkdir()
    (tmp_path / "p/lib/helper.py").touch()
    done = rankyard("run", "-f", file, "--artifact", "./out/", "--json", cwd=tmp_path / "p")

    result = json.loads(done.stdout)
    (kept,) = (tmp_path / "p/runs").iterdir()
    assert done.returncode == 0 and sorted(path.name for path in kept.glob("out/*")) == ["model-0.bin", "model-1.bin"]
    unkept, outside, unmatched = result["warnings"]
    assert "plots (1 file(s), 2 KiB), lib/notes.txt (1 file(s), 1 B). On a stack they would be lost." in unkept
    assert unkept.endswith('artifacts: ["uot", "out", "plots", "lib/notes.txt"]')
    assert f"{tmp_path / 'elsewhere.bin'} (1 file(s), 8 B)" in outside
    assert "no new file that matches the artifact uot." in unmatched
    assert f"warning: {unkept}" in done.stderr


@pytest.mark.slow
def test_a_run_that_keeps_everything_has_no_warning_and_one_name_from_two_nodes_has(tmp_path):
    program = (
        "import json.tool, helper; (run_dir / 'same').write_text('x'); (run_dir / sys.argv[1]).write_text(str(rank))"
    )
    (tmp_path / "helper.py").touch()  # Its bytecode is no result.
    quiet = load_job(project(tmp_path, program, command=["sh", "-c", "python3 p.py result-$RANK"], nodes=2))
    clashing = quiet.replace(command=["python3", "p.py", "result"])
    runs = [submit(job, output=tmp_path / "runs" / name) for name, job in (("a", quiet), ("b", clashing))]
    assert runs[0].wait().warnings == []
    (warning,) = runs[1].wait().warnings
    assert warning.startswith("Several nodes wrote result, with different contents")


def test_resuming_trainer_on_another_number_of_ranks_gets_a_warning(tmp_path):
    program = "(at := Path('out/checkpoint-3')).mkdir(parents=True); (at / 'trainer_state.json').write_text('{}')"
    job = load_job(project(tmp_path / "p", program, nodes=1, artifacts=["out"]))
    (run := submit(job, output=tmp_path / "first")).wait()

    assert plan(job, resume=run).notices == []
    (notice,) = plan(job.replace(nodes=2), resume=run).notices
    assert "had 1 rank(s), and this one has 2" in notice


def test_a_retry_that_starts_from_nothing_says_so(tmp_path):
    program = "if attempt == 1: raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    status = submit(load_job(project(tmp_path / "p", program)), output=tmp_path / "out").wait()
    assert status.state == "succeeded"
    assert status.warnings == ["Attempt 2 started from nothing, as no earlier one stored a whole checkpoint."]


def test_what_a_rehearsal_left_in_an_artifact_folder_does_not_travel(tmp_path):
    (tmp_path / "out/checkpoint-9").mkdir(parents=True)
    for name in ("out/checkpoint-9/trainer_state.json", "config.json"):
        (tmp_path / name).touch()
    found = source_files(tmp_path, ["out", "*.json"])
    assert (list(found.files), found.folders, found.old_artifacts) == (["config.json"], ["out"], {"out": 1})
