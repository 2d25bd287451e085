"""Kernels are chosen by --kernels, and used only if they build and pass their self-test."""

import functools
import json
import sys

import pytest
import torch

from rankyard.runner.bert import time_kernels
from rankyard.runner.bert.model import selection
from rankyard.runner.bert.model.cpu import CpuOperations
from rankyard.runner.bert.model.operations import Operations
from rankyard.runner.bert.model.self_test import find_fault
from rankyard.runner.bert.settings import Settings
from rankyard.runner.bert.world import World
from rankyard.runner.checks.readings import kernels_finding
from tests.support.bert import run_here
from tests.support.commands import rankyard_here
from tests.support.faulty_kernels import FAULTS
from tests.support.parity import FixedDataset, assert_same_as_transformers, bare_task, random_model
from tests.support.tiny_model import tiny_config

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [Operations, CpuOperations])
@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert"])
def test_right_kernels_pass_and_leave_the_generator_alone(family, kind, dtype):
    before = torch.get_rng_state()
    assert find_fault(kind(dtype), tiny_config(family, hidden_size=96, num_attention_heads=3), CPU) is None
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("kind", "said"), FAULTS.values(), ids=FAULTS)
def test_each_fault_is_caught_even_in_bf16(kind, said):
    assert said in find_fault(kind(torch.bfloat16), tiny_config(hidden_size=128), CPU)


def chosen(kernels, family="bert"):
    return selection.select_forward(random_model(family, "mlm"), bare_task("mlm"), torch.bfloat16, kernels=kernels)


def test_kernels_that_cannot_be_used_are_named_and_replaced(monkeypatch, capsys):
    assert chosen("torch").kernels == "torch" and capsys.readouterr().out == ""
    assert chosen("fused").kernels == "torch" and "needs bf16 on an NVIDIA GPU" in capsys.readouterr().out
    assert chosen("compile", "electra").kernels == "torch" and "its own forward pass" in capsys.readouterr().out
    monkeypatch.setattr(selection, "_can_fuse", lambda *_: True)
    monkeypatch.setitem(sys.modules, "rankyard.runner.bert.model.fused", None)
    assert chosen("fused").kernels == "torch" and "does not build here (ModuleNotFound" in capsys.readouterr().out
    monkeypatch.setattr(selection, "_fused_operations", FAULTS["ignored padding"][0])
    assert type(chosen("fused").operations) is CpuOperations and "fails its self-test" in capsys.readouterr().out


@pytest.fixture
def quick_compile(monkeypatch):
    """It traces both passes as ever, but builds no code from them, which would take minutes and a C++ compiler."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.slow
def test_compiled_operations_equal_transformers(family, quick_compile):
    model, data = random_model(family, "mlm"), FixedDataset("mlm", [70, 5, 17], 70, 100)
    assert assert_same_as_transformers(model, "mlm", data, torch.float32, 1e-4, kernels="compile").kernels == "compile"


@pytest.mark.slow
def test_a_run_says_which_kernels_it_had(tiny, topics, tmp_path, quick_compile):
    options = {"task": "classify", "model": tiny, "data": topics, "max_steps": 3}
    assert run_here("train", tmp_path / "usual", **options).summary["kernels"] == "torch"
    assert run_here("train", tmp_path / "compiled", kernels="compile", **options).summary["kernels"] == "compile"


@pytest.mark.slow
def test_the_command_times_each_choice_and_the_probe_reads_that(tiny, tmp_path, monkeypatch, quick_compile):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "false")  # No compiler, so that the job is quick.
        result = rankyard_here("kernels", f"--model={tiny}", "--batch-size=2", "--json")
    timed = json.loads(result.stdout)["summary"]
    assert result.returncode == 0 and timed["fastest"] == "torch" and timed["choices"]["torch"]["tokens_per_second"] > 0
    assert "does not build here" in timed["choices"]["compile"]["problem"]
    assert kernels_finding(timed).result == "pass" and "Settings:" in rankyard_here("status").stdout

    monkeypatch.setattr(time_kernels, "_SECONDS", 0.1)
    monkeypatch.setattr(selection, "_can_fuse", lambda *_: True)
    monkeypatch.setattr(selection, "_fused_operations", FAULTS["all-zero scores"][0])
    monkeypatch.setenv("RANKYARD_INPUT_MODEL", str(tiny))
    monkeypatch.setenv("RANKYARD_RUN_DIR", str(tmp_path))
    time_kernels.time_kernels(Settings(batch_size=2), World(0, 1, CPU))
    finding = kernels_finding(json.loads((tmp_path / "summary.json").read_text()))
    assert finding.result == "warn" and "compile trains" in finding.detail and "fails its self-test" in finding.detail
