"""Answering on a CPU in each precision, and exporting to ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from rankyard.runner.api import Target, plan, predict_job, train_job
from rankyard.runner.bert.hardware import has_onednn
from rankyard.runner.bert.predictor import open_predictor
from rankyard.runner.bert.tasks.task import Question
from rankyard.runner.errors import RankyardError
from tests.serve.models import save_model
from tests.support.bert import labelled_rows, run_here
from tests.support.commands import rankyard_here
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
on_x86 = pytest.mark.skipif(not has_onednn(), reason="int8 needs an x86 CPU")
TEXTS = [text * (1 + n % 9) for n, (text, _) in enumerate(labelled_rows(60))]


def vectors(model, precision, texts=TEXTS):
    given = {"model_task": "embed", "precision": precision, "max_length": 128}
    predictor = open_predictor(model, torch.device("cpu"), given, print, max_sequences=32)
    assert predictor.precision == precision
    return np.stack(predictor.raw_scores(list(map(Question, texts))))


@pytest.fixture(params=[1, 2], ids=["one core", "two cores"])
def cores(request):
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)


@on_x86
@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet"])
def test_each_precision_is_near_transformers_and_no_text_depends_on_its_neighbours(family, cores, tmp_path):
    model = make_tiny_model(tmp_path, family, initializer_range=0.1, max_position_embeddings=132)
    inputs = transformers.AutoTokenizer.from_pretrained(model)(
        TEXTS, padding=True, truncation=True, max_length=128, return_tensors="pt"
    )
    hidden = transformers.AutoModel.from_pretrained(model)(inputs.input_ids, inputs.attention_mask).last_hidden_state
    wanted = torch.nn.functional.normalize((hidden * inputs.attention_mask[..., None]).sum(1)).detach().numpy()
    errors = {each: np.abs(vectors(model, each) - wanted).max() for each in ("fp32", "bf16", "int8")}
    assert errors["fp32"] < 1e-5 < min(errors["bf16"], errors["int8"]) and max(errors.values()) < 0.02
    assert np.abs(vectors(model, "int8", TEXTS[:1])[0] - vectors(model, "int8")[0]).max() < errors["int8"] / 2


@on_x86
def test_evaluate_shows_what_int8_costs(tiny, topics, tmp_path):
    options = {"task": "classify", "data": topics}
    model = run_here("train", tmp_path / "run", model=tiny, max_steps=150, learning_rate=5e-3, **options).path / "model"
    exact, rounded = (
        run_here("evaluate", tmp_path, model=model, precision=each, **options).figures for each in ("fp32", "int8")
    )
    assert rounded["accuracy"] == exact["accuracy"] > 0.9 and 0 < abs(rounded["loss"] - exact["loss"]) < 0.01


def test_int8_is_refused_for_training_and_for_gpus(tiny, topics, bare_stack):
    with pytest.raises(RankyardError, match="int8 does not train"):
        train_job(topics, task="classify", model=tiny, precision="int8")
    job = predict_job(topics, model=tiny, task="embed", precision="int8")
    assert plan(job.replace(pool="cpu"), Target(stack="dev")).spec.gpus_per_node == 0
    with pytest.raises(RankyardError, match="int8 is for CPUs"):
        plan(job.replace(pool="gpu"), Target(stack="dev"))


@pytest.mark.parametrize(
    ("task", "width", "wanted"), [("classify", 32, "fp32"), ("classify", 256, "bf16"), ("mlm", 32, "bf16")]
)
def test_auto_trains_a_narrow_model_in_fp32(task, width, wanted, topics, tmp_path, monkeypatch):
    monkeypatch.setattr("rankyard.runner.bert.hardware.has_bf16", lambda: True)
    model = make_tiny_model(tmp_path / "model", hidden_size=width)
    assert run_here("train", tmp_path, task=task, model=model, data=topics, max_steps=1).summary["precision"] == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "precision"), [("embed", "fp32"), ("classify", "int8"), ("reranker", "fp32"), ("tag", "fp32")]
)
def test_an_exported_model_opens_without_rankyard_and_agrees_as_it_says(kind, precision, topics, tmp_path):
    model, output = save_model(tmp_path / "model", "bert", kind), tmp_path / "exported"
    flags = ["--data", topics] if kind == "classify" else []
    said = json.loads(
        rankyard_here(
            "export", model, "--format=onnx", f"--precision={precision}", "-o", output, "--json", *flags
        ).stdout
    )
    texts = [[text for text, _ in labelled_rows(60)[:8]]] * (2 if kind == "reranker" else 1)
    inputs = transformers.AutoTokenizer.from_pretrained(output)(
        *texts, padding=True, truncation=True, return_tensors="pt"
    )
    found = onnxruntime.InferenceSession(said["file"]).run(None, {name: each.numpy() for name, each in inputs.items()})[
        -1
    ]
    wanted = getattr(transformers, transformers.AutoConfig.from_pretrained(output).architectures[0]).from_pretrained(
        model
    )(**inputs)[0]
    wanted = (wanted[:, 0] if kind == "embed" else wanted).detach().numpy()
    error = np.abs(found - wanted).max() / np.abs(wanted).max()
    if precision == "int8":
        assert 1e-4 < error < 2 * said["largest_error"] and said["same_label"] > 0.8 and said["texts"] == 60
    else:
        assert max(error, said["largest_error"]) < 1e-4
    assert "never overwritten" in rankyard_here("export", model, "-o", output).stderr
