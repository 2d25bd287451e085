"""What one rank's training does, and what it leaves behind."""

import json
import shutil
import sys
import threading

import numpy as np
import pytest
import torch
import transformers

from rankyard.runner.bert import __main__ as program
from rankyard.runner.bert.data.rng import derive_seed, shuffled
from rankyard.runner.bert.loop import checkpoints
from rankyard.runner.bert.loop.forward_backward import ForwardBackward
from rankyard.runner.bert.loop.lamb import Lamb
from rankyard.runner.bert.loop.metrics import MetricsLogger
from rankyard.runner.bert.loop.optimizer import learning_rate
from rankyard.runner.bert.settings import Settings
from rankyard.runner.errors import RankyardError
from tests.support.bert import RunFolder, labelled_rows, run_here, write_csv
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
LABELS = ["animal", "colour", "money"]


@pytest.mark.parametrize(
    "family", ["bert", *(pytest.param(each, marks=pytest.mark.slow) for each in ("roberta", "distilbert"))]
)
def test_it_learns_and_transformers_opens_the_result(family, corpus, topics, tmp_path):
    start = make_tiny_model(tmp_path / "start", family)
    options = {"learning_rate": 2e-3, "max_length": 16, "batch_size": 16}
    pretrained = run_here("train", tmp_path / "mlm", model=start, data=corpus, max_steps=20, **options)
    assert pretrained.summary["last_loss"] < pretrained.summary["first_loss"] - 0.2
    options |= {"task": "classify", "model": pretrained.path / "model", "data": topics, "eval_data": topics}
    tuned = run_here("train", tmp_path / "classify", max_steps=200, **options)
    assert tuned.summary["eval"]["accuracy"] > 0.9

    for kind, folder in (
        (transformers.AutoModelForMaskedLM, pretrained.path / "model"),
        (transformers.AutoModelForSequenceClassification, tuned.path / "checkpoints/step-200"),
    ):
        model, report = kind.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
    text = transformers.AutoTokenizer.from_pretrained(folder)("it was a big dog", return_tensors="pt")
    assert model.config.id2label[model(text["input_ids"]).logits.argmax().item()] == "animal"


def test_steps_equal_a_plain_loop_with_adamw_and_clipping(topics, tmp_path):
    start = make_tiny_model(tmp_path / "start", labels=LABELS, dropout=0.0)
    options = {"learning_rate": 1e-2, "weight_decay": 0.5, "max_grad_norm": 0.05, "warmup_steps": 2, "batch_size": 10}
    run = run_here(
        "train", tmp_path / "run", task="classify", model=start, data=topics, max_steps=6, precision="fp32", **options
    )

    model = transformers.AutoModelForSequenceClassification.from_pretrained(start).train()
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(start), labelled_rows(60)
    no_decay = [p for name, p in model.named_parameters() if "bias" in name or "LayerNorm" in name]
    decay = [p for p in model.parameters() if not any(p is other for other in no_decay)]
    adamw = torch.optim.AdamW([{"params": decay, "weight_decay": 0.5}, {"params": no_decay, "weight_decay": 0}])
    losses = []
    batches = np.split(shuffled(derive_seed(0, "order", 0), np.arange(60), 60), 6)
    for batch, share in zip(batches, [2, 4, 4, 3, 2, 1], strict=True):
        inputs = tokenizer([rows[n][0] for n in batch], padding=True, return_tensors="pt")
        loss = model(**inputs, labels=torch.tensor([LABELS.index(rows[n][1]) for n in batch])).loss
        adamw.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05) > 0.05
        for group in adamw.param_groups:
            group["lr"] = 1e-2 * share / 4
        adamw.step()
        losses.append(loss.item())
    assert run.losses == pytest.approx(losses, abs=1e-5)
    torch.testing.assert_close(run.weights(), dict(model.state_dict()), atol=2e-4, rtol=0)


def test_lamb_takes_the_papers_step_and_skips_one_that_overflowed():
    torch.manual_seed(0)
    matrix, bias = torch.nn.Parameter(torch.randn(4, 3)), torch.nn.Parameter(torch.randn(3))
    lamb = Lamb([{"params": [matrix], "weight_decay": 0.1}, {"params": [bias], "weight_decay": 0.0}], 0.05)
    wanted = [each.detach().double().numpy() for each in (matrix, bias)]
    means, variances = [0, 0], [0, 0]
    for step in (1, 2, None, 3):
        grads = [torch.randn_like(each) * (1 if step else torch.inf) for each in (matrix, bias)]
        matrix.grad, bias.grad = (grad * 8 for grad in grads)
        lamb.grad_scale, lamb.found_inf = torch.tensor(8.0), torch.tensor(0.0 if step else 1.0)
        lamb.step()
        for n, grad in enumerate(grad.double().numpy() for grad in grads if step):
            means[n], variances[n] = 0.9 * means[n] + 0.1 * grad, 0.999 * variances[n] + 0.001 * grad**2
            update = means[n] / (1 - 0.9**step) / (np.sqrt(variances[n] / (1 - 0.999**step)) + 1e-6)
            if n == 0:
                update += 0.1 * wanted[n]
                update *= np.linalg.norm(wanted[n]) / np.linalg.norm(update)
            wanted[n] = wanted[n] - 0.05 * update
        for found, expected in zip((matrix, bias), wanted, strict=True):
            np.testing.assert_allclose(found.detach(), expected, atol=1e-5)


def test_lamb_moves_each_matrix_by_the_learning_rates_share_of_its_size(tiny, corpus, tmp_path):
    run = run_here("train", tmp_path, model=tiny, data=corpus, max_steps=1, optimizer="lamb", learning_rate=0.01)
    name = "bert.encoder.layer.0.output.dense.weight"
    before = RunFolder(tiny).weights("")[name]
    assert (run.weights()[name] - before).norm() / before.norm() == pytest.approx(0.01, rel=1e-3)


def test_the_default_schedule_warms_up_and_then_decays():
    rates = [learning_rate(Settings(learning_rate=1), step, 100) for step in range(1, 101)]
    assert rates[:7] == pytest.approx([1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1, 1]) and rates[-1] == 1 / 94


def test_periodic_evaluation_and_checkpoints_leave_training_unchanged(tiny, corpus, tmp_path):
    options = {"model": tiny, "data": corpus, "eval_data": corpus, "max_steps": 7, "max_length": 16}
    run = run_here("train", tmp_path / "run", eval_every=3, checkpoint_every=2, keep_checkpoints=3, **options)
    evaluations = [line for line in run.lines("metrics.jsonl") if "eval" in line]
    assert [line["step"] for line in evaluations] == [0, 3, 6, 7] and evaluations[-1]["eval"] == run.summary["eval"]
    assert sorted(path.name for path in (run.path / "checkpoints").iterdir()) == ["step-4", "step-6", "step-7"]
    assert run.losses == run_here("train", tmp_path / "plain", **options).losses
    scored = run_here("evaluate", tmp_path / "scored", model=run.path / "model", data=corpus, max_length=16)
    assert scored.summary["eval"] == pytest.approx(run.summary["eval"])


def test_the_clock_brings_checkpoints_and_writing_them_overlaps_with_training(tiny, corpus, tmp_path, monkeypatch):
    assert checkpoints.INTERVAL_SECONDS <= 15 * 60
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    stepped, write, end_step = threading.Event(), checkpoints.write_tensors, MetricsLogger.end_step

    def announce_step_2(metrics, step, *rest):
        if step == 2:
            stepped.set()
        end_step(metrics, step, *rest)

    monkeypatch.setattr(MetricsLogger, "end_step", announce_step_2)

    def write_after_step_2(*arguments):
        assert stepped.wait(60)
        write(*arguments)

    monkeypatch.setattr(checkpoints, "write_tensors", write_after_step_2)
    run = run_here("train", tmp_path, model=tiny, data=corpus, max_steps=2)
    assert not torch.equal(*(run.weights(f"checkpoints/step-{n}")["cls.predictions.bias"] for n in (1, 2)))


def test_resuming_from_the_last_step_only_writes_the_results(tiny, corpus, tmp_path, capsys):
    first = run_here("train", tmp_path / "first", model=tiny, data=corpus, max_steps=2)
    again = run_here(
        "train", tmp_path / "again", model=tiny, data=corpus, max_steps=2, checkpoint=first.path / "checkpoints/step-2"
    )
    assert capsys.readouterr().out.endswith("no step was left to train: the checkpoint is at step 2 of 2\n")
    assert again.summary["last_loss"] == first.summary["last_loss"]
    torch.testing.assert_close(again.weights(), first.weights(), atol=0, rtol=0)


def test_a_checkpoint_from_a_later_release_is_refused(tiny, corpus, tmp_path):
    checkpoint = run_here("train", tmp_path, model=tiny, data=corpus, max_steps=1).path / "checkpoints/step-1"
    (checkpoint / "state.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(RankyardError, match=r"format 99.*Upgrade"):
        run_here("train", tmp_path, model=tiny, data=corpus, checkpoint=checkpoint)


def test_from_scratch_needs_no_weights_and_follows_the_seed(tiny, corpus, tmp_path):
    bare = shutil.copytree(tiny, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    options = {"model": bare, "data": corpus, "from_scratch": True, "max_steps": 2}
    losses = [run_here("train", tmp_path / str(n), seed=seed, **options).losses for n, seed in enumerate([1, 1, 2])]
    assert losses[0] == losses[1] != losses[2]


def test_a_loss_that_is_not_finite_stops_the_run_before_it_is_saved(tiny, corpus, tmp_path):
    with pytest.raises(RankyardError, match=r"At step \d .* not finite.*--learning-rate"):
        run_here("train", tmp_path, model=tiny, data=corpus, max_steps=9, learning_rate=1e30, checkpoint_every=4)
    assert not (tmp_path / "checkpoints").exists() and np.isfinite(RunFolder(tmp_path).losses).all()


def test_running_out_of_memory_names_the_setting_to_lower(tiny, corpus, tmp_path, monkeypatch, capsys):
    for name, value in {"RUN_DIR": tmp_path, "INPUT_MODEL": tiny, "INPUT_DATA": corpus}.items():
        monkeypatch.setenv(f"RANKYARD_{name}", str(value))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(ForwardBackward, "run", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert program.main("train") == 1
    assert "Lower --micro-batch-size to 16" in capsys.readouterr().err


def test_an_evaluation_label_never_seen_in_training_is_named_with_the_nearest(tiny, topics, tmp_path):
    held_out = write_csv(tmp_path / "test.csv", [("a cat", "animal"), ("red", "color")])
    run = run_here("train", tmp_path, task="classify", model=tiny, data=topics, eval_data=held_out, max_steps=1)
    assert "'color', first at test.csv, line 3. Did you mean 'colour'?" in run.summary["eval_data"]["notices"][0]


def test_a_model_without_the_tasks_head_is_not_evaluated(tiny, topics, tmp_path):
    with pytest.raises(RankyardError, match="no trained head"):
        run_here("evaluate", tmp_path, task="classify", model=tiny, data=topics)


def test_embeddings_grow_for_words_that_were_added_to_the_tokenizer(tiny, tmp_path, capsys):
    grown = shutil.copytree(tiny, tmp_path / "grown")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    tokenizer.add_tokens(["zebra", "quokka"])
    tokenizer.save_pretrained(grown)
    data = write_csv(tmp_path / "a.csv", [("a zebra", "striped"), ("a quokka", "plain")])
    for task in ("mlm", "classify"):
        options = {"task": task, "model": grown, "data": data, "max_steps": 2, "checkpoint_every": 1}
        run = run_here("train", tmp_path / task, **options)
        assert f"The tokenizer has {len(tokenizer)} tokens" in capsys.readouterr().out
        model = transformers.AutoModel.from_pretrained(run.path / "model")
        assert model.get_input_embeddings().num_embeddings == len(tokenizer)
        resumed = run_here("train", tmp_path / "again", checkpoint=run.path / "checkpoints/step-1", **options)
        assert resumed.losses[-1] == run.losses[-1]


def test_a_masked_lm_predicts_what_fill_mask_does(tiny, tmp_path):
    texts, path = ["the [MASK] sat", "[MASK] is a very big red house"], tmp_path / "a.txt"
    path.write_text("\n\n".join(texts))
    ours = run_here("predict", tmp_path, task="predict", model=tiny, data=path).lines("predictions.jsonl")
    for line, (best,) in zip(ours, transformers.pipeline("fill-mask", str(tiny), top_k=1)(texts), strict=True):
        assert (line["label"], line["score"]) == (best["token_str"], pytest.approx(best["score"], abs=1e-5))
    path.write_text("a [MASK]\nnothing to fill")
    with pytest.raises(RankyardError, match=r"a.txt, line 2: this row holds 0"):
        run_here("predict", tmp_path, task="predict", model=tiny, data=path)


ZOO = """
import torch, transformers
from tests.support.tiny_model import tiny_config

class Averaging(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(config.vocab_size, config.num_labels)
        self.unused = torch.nn.Linear(2, 2)
        self.post_init()

    def forward(self, input_ids, attention_mask):
        return {"logits": (self.table(input_ids) * attention_mask[..., None]).sum(1)}

def three(): return Averaging(tiny_config(num_labels=3))
def two(): return Averaging(tiny_config(num_labels=2))
def masked(): return transformers.RobertaForMaskedLM(tiny_config("roberta"))
def plain(): return torch.nn.Linear(1, 1)
"""


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    (tmp_path / "my_zoo").mkdir()
    (tmp_path / "my_zoo/models.py").write_text(ZOO)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    del sys.modules["my_zoo"], sys.modules["my_zoo.models"]


def test_a_zoo_model_trains_resumes_evaluates_and_predicts(zoo, tiny, topics, tmp_path):
    shared = {"model_def": "my_zoo.models.three", "data": topics}
    options = {
        "task": "classify",
        "model": tiny,
        "max_steps": 40,
        "learning_rate": 0.1,
        "checkpoint_every": 20,
        **shared,
    }
    run = run_here("train", tmp_path / "run", **options)
    resumed = run_here("train", tmp_path / "resumed", checkpoint=run.path / "checkpoints/step-20", **options)
    assert resumed.losses == run.losses[20:]
    shared["model"] = run.path / "model"
    assert run_here("evaluate", tmp_path / "scored", task="classify", **shared).summary["eval"]["accuracy"] == 1
    predictions = run_here("predict", tmp_path / "predicted", task="predict", **shared).lines("predictions.jsonl")
    assert [line["label"] for line in predictions] == [label for _, label in labelled_rows(60)]


def test_a_zoo_model_with_tied_weights_is_evaluated_as_it_was_trained(zoo, tiny, corpus, tmp_path):
    shared = {"model_def": "my_zoo.models.masked", "data": corpus, "max_length": 16}
    run = run_here("train", tmp_path / "run", model=tiny, eval_data=corpus, max_steps=5, learning_rate=0.01, **shared)
    scored = run_here("evaluate", tmp_path / "scored", model=run.path / "model", **shared)
    assert scored.summary["eval"] == pytest.approx(run.summary["eval"])


@pytest.mark.parametrize(
    ("function", "message"), [("two", "num_labels=3"), ("plain", "returned a Linear"), ("gone", "no function gone")]
)
def test_a_wrong_zoo_function_is_named(function, message, zoo, tiny, topics, tmp_path):
    with pytest.raises(RankyardError, match=message):
        run_here(
            "train", tmp_path / "run", task="classify", model=tiny, data=topics, model_def=f"my_zoo.models.{function}"
        )
