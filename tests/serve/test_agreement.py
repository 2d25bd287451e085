"""For every task, `rankyard predict`, the server, the queue worker and the model's own library give one answer."""

import contextlib
import json

import httpx
import pytest
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from rankyard.runner.serve.batching import Batcher
from rankyard.runner.serve.loading import load
from tests.serve.models import MAX_LENGTH, change_json, save_model
from tests.serve.running import Gate, app_for, serving, working
from tests.support.bert import run_here
from tests.support.rig import wait_until

TOP_K = 3
SHORT = ["the card is lost", "Paris, France: a river-bank in 2024!", "money", "the  café saw \N{SNOWMAN} catfish"]
LONG = "the bank in the park was very old " * 9
TEXTS = [{"text": text} for text in [*SHORT, LONG]]
PAIRS = [{"text": text, "text_pair": pair} for text, pair in [SHORT[:2], (SHORT[2], LONG), (LONG, SHORT[0])]]
MASKED = [{"text": text} for text in ["the [MASK] is red", "[MASK] river [MASK]", f"a [MASK] {LONG}"]]


def assert_close(found, expected):
    if isinstance(expected, dict):
        for key in expected:
            assert_close(found[key], expected[key])
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_close(one, other)
    else:
        assert found == pytest.approx(expected, abs=2e-5)


def fill_mask(folder, inputs):
    pipeline = transformers.pipeline("fill-mask", folder, top_k=TOP_K)
    for each in inputs:
        found = pipeline(each["text"], tokenizer_kwargs={"truncation": True})
        masks = found if each["text"].count("[MASK]") > 1 else [found]
        yield {"masks": [[{"token": one["token_str"], "score": one["score"]} for one in mask] for mask in masks]}


def labels(folder, inputs):
    pipeline = transformers.pipeline("text-classification", folder, top_k=TOP_K, truncation=True)
    return [{"labels": found} for found in pipeline(inputs)]


def chosen_labels(folder, inputs):
    for found in labels(folder, inputs):
        yield found | {"chosen": [each["label"] for each in found["labels"] if each["score"] >= 0.5]}


def scores(folder, inputs):
    return [found | {"score": found["labels"][0]["score"]} for found in labels(folder, inputs)]


def reranked(folder, inputs):
    found = CrossEncoder(folder, device="cpu").predict([(each["text"], each["text_pair"]) for each in inputs])
    return [each | {"score": score} for each, score in zip(labels(folder, inputs), found.tolist(), strict=True)]


def entities(folder, inputs):
    pipeline = transformers.pipeline("token-classification", folder, aggregation_strategy="first")
    for each in inputs:
        if each["text"] == LONG:  # Where two windows overlap, the pipeline chooses between them in another way.
            yield {}
            continue
        found = [
            {"label": one["entity_group"], "start": one["start"], "end": one["end"], "score": float(one["score"])}
            for one in pipeline(each["text"])
        ]
        yield {"entities": found}


def vectors(folder, inputs):
    found = SentenceTransformer(folder, device="cpu").encode([each["text"] for each in inputs])
    return [{"embedding": vector} for vector in found.tolist()]


@pytest.mark.parametrize(
    ("kind", "family", "task", "inputs", "library"),
    [
        ("mlm", "bert", "mlm", MASKED, fill_mask),
        ("classify", "roberta", "classify", PAIRS, labels),
        ("multilabel", "distilbert", "multilabel", TEXTS, chosen_labels),
        ("regress", "bert", "regress", TEXTS, scores),
        ("reranker", "bert", "rerank", PAIRS, reranked),
        ("tag", "bert", "tag", TEXTS, entities),
        ("embed", "bert", "embed", TEXTS, vectors),
    ],
    ids=["mlm", "classify", "multilabel", "regress", "reranker", "tag", "embed"],
)
@pytest.mark.slow
def test_all_four_agree(tmp_path, mailbox, on_cpu, kind, family, task, inputs, library):
    folder = save_model(tmp_path / "model", family, kind)
    if kind == "reranker":  # Like the hub's rerankers, it asks for no sigmoid. The pipeline applies one anyway.
        change_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    request = {"id": "same", "inputs": inputs, "top_k": TOP_K}
    with contextlib.closing(Batcher(Gate(load(str(folder))))) as batcher:
        with serving(app_for(batcher)) as url:
            over_http = httpx.post(f"{url}/predict", json=request, timeout=60, trust_env=False).json()
        mailbox.send(request)
        with working(mailbox, batcher):
            assert wait_until(mailbox.results) == {"results/same.json": over_http}
    assert over_http["task"] == task
    served = over_http["predictions"]
    assert_close(served, list(library(str(folder), inputs)))

    data = tmp_path / "rows.jsonl"
    data.write_text("".join(json.dumps(each) + "\n" for each in inputs))
    options = {"text_column": "text", "pair_column": "text_pair" if inputs is PAIRS else None, "top_k": TOP_K}
    options |= {"task": "predict", "model_task": task, "max_length": MAX_LENGTH}
    run = run_here("predict", tmp_path / "run", model=folder, data=data, **options)
    for line, prediction in zip(run.lines("predictions.jsonl"), served, strict=True):
        prediction = {key: value for key, value in prediction.items() if key not in ("tokens", "logit")}
        assert_close({"truncated": False} | line, prediction)
    assert [each["truncated"] for each in served] == [task != "tag" and LONG in str(each) for each in inputs]
