"""The commands as users type them, through the launcher on this machine."""

import json
import shutil

import pytest
import torch

from rankyard.runner.bert_jobs.jobs import train_job
from rankyard.runner.bert_jobs.models import resolve_model
from rankyard.runner.bert_jobs.steps_left import NothingLeft
from rankyard.runner.errors import RankyardError
from rankyard.runner.runs.find import open_run
from tests.support.bert import RunFolder
from tests.support.commands import rankyard_here
from tests.support.rig import rankyard

pytestmark = pytest.mark.usefixtures("on_cpu")


def succeeds(*arguments, **options):
    result = rankyard(*arguments, env={"CUDA_VISIBLE_DEVICES": ""}, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def trained(tiny, topics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space") / "run"
    flags = ["--task=classify", "--nodes=2", "--max-steps=6", "--checkpoint-every=3", "--max-length=24", "--seed=4"]
    result = succeeds("train", "--data", topics, "--eval-data", topics, "--model", tiny, "--output", folder, *flags)
    assert "step 6/6" in result.stdout
    return RunFolder(folder)


def test_the_runs_folder(trained):
    summary = trained.summary
    assert (summary["steps"], summary["world_size"], summary["eval"]["examples"]) == (6, 2, 60)
    assert [summary["first_loss"], summary["last_loss"]] == trained.losses[::5] and summary["tokens_per_second"] > 0
    assert all(rank["communication_seconds"] > 0 and rank["compute_seconds"] > 0 for rank in summary["ranks"])


@pytest.mark.slow
def test_resume_needs_no_other_flag_and_passes_over_a_truncated_checkpoint(trained, tmp_path):
    damaged = shutil.copytree(trained.path, tmp_path / "damaged", ignore=shutil.ignore_patterns("model"))
    with open(damaged / "checkpoints/step-6/optimizer.safetensors", "r+b") as file:
        file.truncate(1000)
    result = succeeds("train", "--resume", damaged, "--output", tmp_path / "resumed")
    assert "step-6 is damaged" in result.stdout and "resuming after step 3" in result.stdout
    resumed = RunFolder(tmp_path / "resumed")
    torch.testing.assert_close(resumed.weights(), trained.weights(), atol=0, rtol=0)
    assert resumed.losses == trained.losses


def test_resuming_a_finished_run_says_so_and_gives_that_run(trained, tmp_path):
    done = rankyard_here("train", "--resume", trained.path, "--output", tmp_path / "again", "--json")
    assert done.returncode == 0 and "Nothing is left to train" in done.stderr and "finished its 6 steps" in done.stderr
    assert json.loads(done.stdout)["id"] == open_run(trained.path).id
    assert RunFolder(tmp_path / "again").summary == trained.summary
    unfetched = rankyard_here("train", "--resume", trained.path, "--output", tmp_path)
    assert unfetched.returncode == 1 and "Only fetching it failed. Go on with: rankyard download" in unfetched.stderr
    for flag in ("--max-steps=5", "--learning-rate=0.1", "--eval-data=other.csv"):
        refused = rankyard_here("train", "--resume", trained.path, flag)
        assert refused.returncode == 1 and "Nothing is left to train" in refused.stderr


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(trained, tmp_path):
    stopped = shutil.copytree(trained.path, tmp_path / "stopped")
    (stopped / "summary.json").write_text(json.dumps(trained.summary | {"steps": 3, "stopped_early": True}))
    with pytest.raises(NothingLeft, match=r"stopped early at step 3\. To go on, raise --patience"):
        train_job(resume=open_run(stopped))
    assert "--patience=2" in train_job(resume=open_run(stopped), patience=2).command


def test_flags_override_a_resumed_run_except_those_that_its_checkpoint_rests_on(trained):
    run = open_run(trained.path)
    job = train_job(resume=run, epochs=9)
    assert {"--epochs=9", "--seed=4"} <= set(job.command) and "--max-steps=6" not in job.command and job.nodes == 2
    for change in ({"task": "mlm"}, {"optimizer": "lamb"}, {"eval_split": 0.1}):
        with pytest.raises(RankyardError, match="use --model"):
            train_job(resume=run, epochs=9, **change)


def test_model_takes_a_run_or_one_of_its_checkpoints(trained):
    run_id = open_run(trained.path).id
    for name in (run_id, run_id[:-2], trained.path):
        assert resolve_model(name).location == str(trained.path / "model")
    assert resolve_model(f"{run_id}/checkpoints/step-3").location == str(trained.path / "checkpoints/step-3")
    with pytest.raises(RankyardError, match=r"has no checkpoints/step-4.*step-6.*step-3"):
        resolve_model(f"{run_id}/checkpoints/step-4")


@pytest.mark.slow
def test_evaluate_gives_the_score_that_training_did(trained, topics, tmp_path):
    succeeds("evaluate", "--model", trained.path, "--data", topics, "--output", tmp_path / "run")
    assert RunFolder(tmp_path / "run").figures == pytest.approx(trained.figures)
    assert "--max-length=24" in json.loads((tmp_path / "run/run.json").read_text())["job"]["command"]


@pytest.mark.slow
def test_a_model_from_the_zoo(tiny, topics, tmp_path):
    (tmp_path / "zoo/a").mkdir(parents=True)
    (tmp_path / "zoo/a/b.py").write_text(
        "import transformers\n"
        "def f():\n"
        "    config = transformers.DistilBertConfig(vocab_size=200, dim=8, n_heads=1, n_layers=1, num_labels=3)\n"
        "    return transformers.DistilBertForSequenceClassification(config)\n"
    )
    flags = ["--task=classify", "--max-steps=2", "--model-zoo=zoo", "--model-def=a.b.f", "--output=run"]
    succeeds("train", "--data", topics, "--model", tiny, *flags, cwd=tmp_path)
    assert json.loads((tmp_path / "run/model/config.json").read_text())["dim"] == 8
    refused = rankyard("predict", "--model=run", "--data", topics, cwd=tmp_path)
    assert refused.returncode == 1 and "defined by a.b.f. Give its folder as --model-zoo" in refused.stderr


@pytest.mark.slow
def test_a_bad_row_fails_the_run_with_its_file_and_line(tiny, tmp_path):
    (tmp_path / "bad.csv").write_text("text,label\na cat,animal\nred, green,colour\n")
    result = rankyard("prepare", "--task=classify", "--data=bad.csv", "--model", tiny, cwd=tmp_path)
    assert result.returncode and "bad.csv, line 3" in result.stderr and "Traceback" not in result.stdout + result.stderr
