"""hf:// inputs, from a hub cache that the test fills."""

import os
from pathlib import Path

import pytest
from huggingface_hub import constants

from rankyard.runner.api import Job, RankyardError, plan

COMMIT = "c" * 40
FILES = ["config.json", "1_Pooling/config.json", "pytorch_model.bin", "flax_model.msgpack", "onnx/model.onnx"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "models--org--model"
    for name in ("refs/main", *(f"snapshots/{COMMIT}/{file}" for file in FILES)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(COMMIT)
    return folder / "snapshots" / COMMIT


def mounted(source):
    return Path(plan(Job(command=["p"], mounts={"base": source})).record.job["mounts"]["base"])


def test_a_model_comes_with_one_format_of_its_weights_and_its_commit(repository):
    assert sorted(os.listdir(mounted("hf://org/model"))) == ["1_Pooling", "config.json", "pytorch_model.bin"]
    (repository / "model.safetensors").touch()
    folder = mounted("hf://org/model@main")
    assert sorted(os.listdir(folder)) == ["1_Pooling", "config.json", "model.safetensors"] and COMMIT in folder.name
    assert mounted("hf://org/model/flax_model.msgpack").read_text() == COMMIT


@pytest.mark.parametrize(
    ("source", "said"),
    [("hf://org/other", "did not give it"), ("hf://org/model/absent", "no such file"), ("hf://", "Write it like")],
)
def test_what_the_hub_lacks_is_refused(repository, source, said):
    with pytest.raises(RankyardError, match=said):
        mounted(source)
