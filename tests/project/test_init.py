import contextlib
import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from rankyard.runner.errors import RankyardError
from rankyard.runner.images.dockerfile import parse_stages, shipped_stages
from rankyard.runner.images.settings import Project
from rankyard.runner.jobs.jobfile import load_job
from rankyard.runner.project.scaffold import initialise
from rankyard.runner.project.schema import PUBLISHED, schema_text
from tests.support.commands import rankyard_here

SAMPLES = Path(__file__).with_name("samples")
SCHEMA = json.loads(PUBLISHED.read_text())


def rankyard_in(folder, *arguments):
    with contextlib.chdir(folder):
        return rankyard_here(*arguments)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_new_project(tmp_path):
    (folder := tmp_path / "My Modèle").mkdir()
    done = rankyard_in(folder, "init", "--json")
    files = ["train.yaml", "train.py", "rankyard-job.schema.json", "Dockerfile", ".dockerignore"]
    assert json.loads(done.stdout)["written"] == files
    job = load_job(folder / "train.yaml")
    assert (job.name, job.nodes, job.image, job.command[:2]) == ("my-modele", 2, "@image", ["python3", "train.py"])


def test_the_published_schema_is_current():
    assert PUBLISHED.read_text() == schema_text(), "Run: python -m rankyard.runner.project.schema"


def test_editors_find_the_schema_and_every_commented_example_is_valid(tmp_path):
    initialise(tmp_path)
    modeline, *lines = (tmp_path / "train.yaml").read_text().splitlines()
    schema = json.loads((tmp_path / modeline.partition("$schema=")[2]).read_text())
    is_example = [
        line.startswith("#   ") or line[2:].split(" ")[0].rstrip(":") in schema["properties"] for line in lines
    ]
    whole = [
        line[2:] if shown and "rankyard run" not in line else line
        for line, shown in zip(lines, is_example, strict=True)
    ]
    (tmp_path / "all.yaml").write_text("\n".join(whole))
    jsonschema.validate(yaml.safe_load("\n".join(whole)), schema)
    job = load_job(tmp_path / "all.yaml")
    assert job.max_cost == 20 and job.inputs and job.secrets and job.resources.gpu == 1


@pytest.mark.parametrize("wrong", [{"node": 2}, {"nodes": 0}, {"command": "python3 p.py"}, {"resources": {"gpus": 1}}])
def test_the_schema_refuses_what_the_loader_does(wrong):
    job = {"command": ["python3", "p.py", 5], "environment": {"A": 1}, "timeout": "1h"}
    jsonschema.validate(job, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job | wrong, SCHEMA)


def test_nothing_is_overwritten_without_force(tmp_path):
    for name in ("train.py", "Dockerfile", ".dockerignore"):
        (tmp_path / name).write_text("mine")
    assert initialise(tmp_path).kept == ["train.py", "Dockerfile"]
    assert load_job(tmp_path / "train.yaml").command == ["python3", "train.py"]
    (tmp_path / "train.yaml").write_text("mine")
    before = contents(tmp_path)
    assert list(before.values()).count("mine") == 4

    done = rankyard_in(tmp_path, "init")
    assert done.returncode == 1 and "train.yaml exists" in done.stderr and contents(tmp_path) == before
    initialise(tmp_path, force=True)
    assert "mine" not in contents(tmp_path).values()


def test_a_base_image_is_not_silently_dropped(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM mine")
    with pytest.raises(RankyardError, match="Dockerfile exists"):
        initialise(tmp_path, base_image="python:3.12")
    assert contents(tmp_path) == {"Dockerfile": "FROM mine"}


def test_requirements_and_the_files_that_they_name_are_copied(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/base.txt").write_text("torch==2.12.0\n")
    (tmp_path / "requirements.txt").write_text("einops\n-r more/base.txt\n-e git+https://example.com/a.git#egg=a\n")
    initialise(tmp_path, base_image="example.com/base:1")
    dockerfile = (tmp_path / "Dockerfile").read_text()
    (stage,) = parse_stages(dockerfile)
    assert stage.base == "example.com/base:1"
    assert [copy.sources for copy in stage.copies] == [["requirements.txt"], ["more/base.txt"]]
    assert "install torch" not in dockerfile
    assert (tmp_path / ".dockerignore").read_text().endswith("*\n!requirements.txt\n!more/base.txt\n")


def test_an_index_s_credentials_are_written_nowhere(tmp_path):
    done = rankyard_in(tmp_path, "init", "--extra-index-url", "https://me:s3cret@example.com/simple")
    assert "export PIP_EXTRA_INDEX_URL=https://USER:PASSWORD@example.com/simple" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr + str(contents(tmp_path))
    assert 'ARG PIP_EXTRA_INDEX_URL="https://example.com/simple"' in (tmp_path / "Dockerfile").read_text()


def test_requirements_with_credentials_stay_out_of_the_shipped_stages(tmp_path):
    (tmp_path / "requirements.txt").write_text("--extra-index-url https://me:s3cret@example.com/simple\nprivate\n")
    initialise(tmp_path)
    stages = parse_stages((tmp_path / "Dockerfile").read_text())
    assert any(stage.copies for stage in stages) and not any(stage.copies for stage in shipped_stages(stages))


@pytest.mark.parametrize("flags", [{"base_image": "a\nRUN b"}, {"extra_index_url": "https://me:s3/cret@example.com"}])
def test_bad_flags_write_nothing(tmp_path, flags):
    with pytest.raises(RankyardError) as refusal:
        initialise(tmp_path, **flags)
    assert "cret" not in str(refusal.value) and contents(tmp_path) == {}


def test_converting_both_ads_files_keeps_the_original(tmp_path):
    shutil.copy(SAMPLES / "ads.yaml", tmp_path / "train.yaml")
    (tmp_path / "Dockerfile").write_text("FROM mine")
    arguments = ("init", "--from", "train.yaml", "--from", SAMPLES / "config.ini")
    assert "--force" in rankyard_in(tmp_path, *arguments).stderr
    done = rankyard_in(tmp_path, *arguments, "--force")
    assert "shapeName" in done.stdout and "oci_key_mnt" in done.stdout
    job = load_job(tmp_path / "train.yaml")
    assert job.nodes == 3 and job.command[2:8] == ["--rate", "0.10", "1e-3", "010", "no", "--title"]
    assert Project.open(tmp_path).settings.tag == "v2"
    assert (tmp_path / "train.yaml.1.orig").read_text() == (SAMPLES / "ads.yaml").read_text()
    assert (tmp_path / "Dockerfile").read_text() == "FROM mine" and not (tmp_path / "train.py").exists()


def test_image_settings_can_be_converted_after_the_job(tmp_path):
    initialise(tmp_path, sources=[SAMPLES / "ads.yaml"])
    assert "train.yaml" in initialise(tmp_path, sources=[SAMPLES / "config.properties"]).kept
    assert load_job(tmp_path / "train.yaml").nodes == 3
    with pytest.raises(RankyardError, match="has the tag v3"):
        initialise(tmp_path, sources=[SAMPLES / "config.ini"])
    assert Project.open(tmp_path).settings.tag == "v3"


@pytest.mark.slow
def test_the_program_trains_and_resumes_to_the_same_losses(tmp_path):
    initialise(tmp_path)

    def losses(name, *flags):
        done = rankyard_in(tmp_path, "run", "-f", "train.yaml", "--output", name, *flags)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line)["loss"] for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()]

    whole = losses("whole")
    assert len(whole) == 200 and whole[-1] < whole[0] / 3
    assert (tmp_path / "whole/model/weights.pt").exists()
    shutil.rmtree(tmp_path / "whole/checkpoints/step-200")
    (tmp_path / "train.py").write_text((tmp_path / "train.py").read_text().replace("manual_seed(0)", "manual_seed(1)"))
    assert losses("resumed", "--resume", "whole")[-50:] == pytest.approx(whole[-50:], rel=1e-5)
