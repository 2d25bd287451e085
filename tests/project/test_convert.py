import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankyard.runner.api import Job, load_job, submit
from rankyard.runner.errors import RankyardError
from rankyard.runner.project.convert import convert
from rankyard.runner.project.scaffold import initialise
from rankyard.runner.project.shell import Unknown, read_assignments

SAMPLES = Path(__file__).with_name("samples")
ECR = "111122223333.dkr.ecr.us-west-2.amazonaws.com"
ADS = (SAMPLES / "ads.yaml").read_text()


@pytest.fixture
def converted(tmp_path):
    def from_text(text):
        (tmp_path / "no-telling-name").write_bytes(text if isinstance(text, bytes) else text.encode())
        return convert(tmp_path / "no-telling-name")

    return from_text


def dropped_keys(conversion):
    return [line.partition(":")[0] for line in conversion.dropped]


def test_properties_give_the_repository_and_the_tag():
    result = convert(SAMPLES / "config.properties")
    assert result.image == {"registry": f"{ECR}/dl1_bert_train", "tag": "v3"}
    assert dropped_keys(result) == ["registry_type", "region"]


def test_a_shell_script_is_read_but_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = convert(SAMPLES / "shell.env")
    assert list(tmp_path.iterdir()) == []
    assert result.image == {"tag": "v5"}
    assert result.dropped[0].startswith("REGISTRY: it cannot be resolved, as line 6 uses $ACCOUNT, and line 5")
    assert "HF_TOKEN" in dropped_keys(result)
    assert "hf_not_for_printing" not in str(result)


def test_a_script_with_a_known_account_keeps_its_registry(converted):
    text = (SAMPLES / "shell.env").read_text().replace("ACCOUNT=$(", "ACCOUNT=111122223333 # $(")
    assert converted(text).image == {"registry": f"{ECR}/bert-train", "tag": "v5"}


@pytest.mark.parametrize("account", ["xxxxxxxx", "<account>", ""])
def test_a_placeholder_account_is_named_and_left(converted, account):
    result = converted(f"registry={account}.dkr.ecr.us-west-2.amazonaws.com/\nimage_name=bert\n")
    assert "registry" not in result.image
    assert "placeholder" in result.dropped[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("X=a", "a"),
        ("export X = a # why", "a"),
        ("X= # nothing", ""),
        ("X=a#b", "a#b"),
        ("A=1\nX='${A} b'", "${A} b"),
        ('A=1\nX="$A ${A}"-$A;', "1 1-1"),
        ("X=${UNSET:-fallback}", "fallback"),
        ("X=a\\\nb", "ab"),
        ("X=a\nX=${X}b", "ab"),
        ("if true; then Y=1; fi\nX=a", "a"),
        ("f() {\n X=b\n}\nX=a", "a"),
        ("X=$(date)", None),
        ("X=`date`", None),
        ("X=$UNSET", None),
        ("A=ab\nX=${A%b}", None),
        ('X="unclosed', None),
        ("X=a\nif test -f y; then\n X=b\nfi", None),
        ('X=a\n[ -z "$Y" ] && export X=b', None),
        ("X=a\ncase $Y in\n one) X=b ;;\nesac", None),
        ("X=aaaaaaaa\n" + "X=$X$X\n" * 60, None),
    ],
)
def test_shell_values(text, value):
    found = read_assignments(text)["X"]
    if value is None:
        assert isinstance(found, Unknown)
    else:
        assert found == value


@settings(derandomize=True, deadline=None)
@given(st.text(alphabet="Xa=$({}):-'\"\\ \n;#`", max_size=40))
def test_any_text_gives_values_or_reasons(text):
    assert all(isinstance(value, str | Unknown) for value in read_assignments(text).values())


def test_ads_config():
    result = convert(SAMPLES / "config.ini")
    assert result.image == {"tag": "v2", "registry": f"{ECR}/team/mnist", "dockerfile": "Dockerfile"}
    assert result.job == {"source": "."}
    assert dropped_keys(result) == ["oci_key_mnt"]


def test_a_registry_outside_ecr_is_kept_with_a_note(converted):
    result = converted("[main]\nregistry = iad.ocir.io/tenancy/mnist\n")
    assert result.image == {"registry": "iad.ocir.io/tenancy/mnist"}
    assert "only if it is public" in result.notes[0]


def test_ads_job():
    result = convert(SAMPLES / "ads.yaml")
    arguments = ["--rate", "0.10", "1e-3", "010", "no", "--title", "two words", "--epochs", "3"]
    assert result.job == {
        "command": ["python3", "src/fit.py", *arguments],
        "name": "BERT-on-two-shapes",
        "nodes": 3,
        "image": "@image",
        "environment": {"OCI__SYNC_DIR": "$(RANKYARD_RUN_DIR)", "NCCL_DEBUG": "WARN", "SYNC": "1"},
    }
    left = {key.rpartition(".")[2] for key in dropped_keys(result)}
    assert left == {"WORLD_SIZE", "OCI__SYNC_DIR", "projectId", "shapeName", "blockStorageSize", "workDir"}


def test_ads_parameter_servers_and_unknown_frameworks_are_listed(converted):
    text = ADS.replace("PyTorch", "RAY").replace("      worker:", "      ps:\n        replicas: 1\n      worker:")
    assert {"spec.cluster.kind", "spec.cluster.spec.ps"} <= set(dropped_keys(converted(text)))


def test_ads_parameter_servers_reach_the_job_file(tmp_path):
    text = ADS.replace("PyTorch", "TENSORFLOW").replace(
        "      worker:", "      ps:\n        replicas: 2\n      worker:"
    )
    (tmp_path / "ads.yaml").write_text(text)
    initialise(tmp_path, sources=[tmp_path / "ads.yaml"])
    job = load_job(tmp_path / "train.yaml")
    assert (job.nodes, job.ranks_per_node, job.parameter_servers) == (5, 1, 2)


@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.slow
def test_ads_dask_runs_the_program_once_beside_a_cluster_and_ends_as_it_does(converted, tmp_path, code):
    """With stand-ins for Dask's commands. tests/frameworks/extra has the real ones."""
    (tmp_path / "dask").write_text(f'#!/bin/sh\necho "$1 $RANK $DASK_SCHEDULER_ADDRESS" >> {tmp_path}/started\n')
    (tmp_path / "dask").chmod(0o755)
    (tmp_path / "distributed.py").write_text("from unittest.mock import Mock as Client")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/fit.py").write_text(f"import sys; print(sys.argv[7]); sys.exit({code})")
    job = converted(ADS.replace("PyTorch", "DASK")).job
    search = os.pathsep.join([str(tmp_path), os.environ["PATH"]])

    run = submit(
        Job(**job | {"environment": job["environment"] | {"PATH": search}}, source=tmp_path), output=tmp_path / "run"
    )

    assert run.wait(120).exit_code == code
    assert [line.rank for line in run.logs() if line.text == "two words"] == [0]
    started = ["scheduler 0", "worker 0", "worker 1", "worker 2"]
    assert sorted((tmp_path / "started").read_text().splitlines()) == [f"{each} 127.0.0.1:8786" for each in started]


def test_the_smallest_ads_job(converted):
    result = converted("kind: distributed\nspec:\n  runtime:\n    spec:\n      entryPoint: go.sh\n      env: null\n")
    assert result.job == {
        "command": ["bash", "go.sh"],
        "nodes": 1,
        "environment": {"OCI__SYNC_DIR": "$(RANKYARD_RUN_DIR)"},
    }


@pytest.mark.parametrize("name", ["Be\u00eb \u00c7a", "Bee\u0308 C\u0327a"])
def test_accents_give_one_name_however_they_are_stored(converted, name):
    assert converted(ADS.replace("BERT on two shapes", name)).job["name"] == "Bee-Ca"


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_file_saved_on_windows_reads_the_same(converted, sample):
    assert converted("\ufeff" + sample.read_text().replace("\n", "\r\n")) == convert(sample)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a file that can be converted"),
        ("command: [python3, p.py]\n", "not a file that can be converted"),
        (ADS.encode("utf-16"), "Save it as UTF-8"),
        (ADS.replace("    kind: python", "\tkind: python"), "line 28 is not valid YAML"),
        (ADS.replace("replicas: 2", "replicas: two"), "worker.replicas is 'two'"),
        (ADS.replace("entryPoint", "entry"), "entryPoint is missing"),
        (ADS.replace('words"', "words"), "kwargs cannot be split"),
        (ADS.replace("- no", "- !!python/object/apply:os.getcwd []"), "not valid YAML"),
        (f"{ADS}---\n{ADS}", "one job"),
        ("[main]\ntag = a\ntag = b\n", "already exists"),
        ("registry=a/\n" * 30000, "at most 256 KiB"),
    ],
    ids=range(11),
)
def test_refusals_name_the_cause(converted, text, message):
    with pytest.raises(RankyardError, match=message):
        converted(text)
