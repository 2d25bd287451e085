"""Batched answers equal those of transformers' own pipeline, and models are found wherever users keep them."""

import json

import boto3
import pytest
import torch
import transformers

from rankyard.runner.errors import RankyardError
from rankyard.runner.serve.formats import MAX_MASKS, BadRequest, parse_request
from rankyard.runner.serve.loading import load
from tests.serve.models import MAX_LENGTH, save_model

FAMILIES = ["bert", "roberta", "distilbert"]


def ask(predictor, *requests):
    return predictor.predict([parse_request(json.dumps(request).encode()) for request in requests])


def same(found, expected, key, their_key):
    assert [item[key] for item in found] == [item[their_key] for item in expected]
    assert [item["score"] for item in found] == pytest.approx([item["score"] for item in expected], abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_fill_mask_equals_the_pipeline(tmp_path, family):
    folder = str(save_model(tmp_path, family, "mlm"))
    one, two = "the [MASK] " + "is red " * 10, "[MASK] river [MASK]"
    [[first], [second]] = ask(load(folder), {"inputs": one, "top_k": 2}, {"inputs": [two]})
    pipeline = transformers.pipeline("fill-mask", folder)
    for found, expected in zip(first["masks"] + second["masks"], [pipeline(one, top_k=2), *pipeline(two)], strict=True):
        same(found, expected, "token", "token_str")


@pytest.mark.parametrize(
    ("family", "kind"),
    [*((family, None) for family in FAMILIES), ("bert", "multi_label_classification"), ("bert", "regression")],
)
def test_classification_equals_the_pipeline_in_the_order_asked(tmp_path, family, kind):
    folder = str(save_model(tmp_path, family, "classify", problem_type=kind))
    long, longer = "the bank opened early " * 9, "a card is lost " * 20
    pairs = [("card lost", "the bank"), (long, "a city"), ("a city", long), (long, longer), (longer, long)]
    inputs = [long, "money", "", *({"text": text, "text_pair": pair} for text, pair in pairs)]
    [predictions] = ask(load(folder), {"inputs": inputs})
    pipeline = transformers.pipeline("text-classification", folder, top_k=None, truncation=True, max_length=MAX_LENGTH)
    for found, expected in zip(predictions, pipeline(inputs), strict=True):
        same(found["labels"], expected, "label", "label")
    assert [found["truncated"] for found in predictions] == [True, False, False, False, True, True, True, True]


def test_more_inputs_than_one_pass_holds_keep_their_order(classifier):
    texts = ["the bank " * (index % 13) + "card " * (index % 3) for index in range(256)]
    [together] = ask(classifier, {"inputs": texts})
    for index in (0, 77, 255):
        [[alone]] = ask(classifier, {"inputs": texts[index]})
        same(together[index]["labels"], alone["labels"], "label", "label")


def test_a_classifier_cuts_texts_where_its_training_did(tmp_path):
    folder = save_model(tmp_path, "bert", "classify", rankyard={"format": 1, "max_length": 4})
    [[cut, short]] = ask(load(str(folder)), {"inputs": ["the cat sat on", "the cat"]})
    same(cut["labels"], short["labels"], "label", "label")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("task", ["mlm", "classify"])
def test_half_precision_on_a_gpu_is_close_to_the_cpu(tmp_path, monkeypatch, task):
    folder, request = str(save_model(tmp_path, "bert", task)), {"inputs": ["the [MASK] sat", "a [MASK]"]}
    on_cpu = load(folder)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    [found], [expected] = ask(load(folder), request), ask(on_cpu, request)
    for pair in zip(found, expected, strict=True):
        ours, theirs = ([item["score"] for item in one.get("labels") or one["masks"][0]] for one in pair)
        assert ours == pytest.approx(theirs, abs=0.02)


def test_two_huge_texts_are_cut_to_size(classifier):
    [[found]] = ask(classifier, {"inputs": {"text": "a " * 100_000, "text_pair": "a " * 100_000}})
    assert found["truncated"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the bank", "inputs.1 holds 0 [MASK]"),
        ("[MASK] " * (MAX_MASKS + 1), "needs 1 to 16"),
        ("the " * 40 + "[MASK]", "past the model's 32 tokens"),
    ],
)
def test_a_text_that_cannot_be_filled_fails_only_its_own_request(mlm_folder, text, message):
    bad, good = ask(load(str(mlm_folder)), {"inputs": ["a [MASK]", text]}, {"inputs": "a [MASK]"})
    assert isinstance(bad, BadRequest) and message in str(bad)
    assert len(good[0]["masks"][0]) == 5


@pytest.mark.parametrize("task", ["mlm", "classify"])
def test_a_model_that_names_no_class_is_known_by_its_weights(tmp_path, task):
    config = save_model(tmp_path, "bert", task) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": None}))
    assert load(str(tmp_path)).task == task


def test_models_that_would_answer_at_random_are_refused(tmp_path):
    bare = save_model(tmp_path / "bare", "bert", "mlm")
    transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(bare)).save_pretrained(bare)
    with pytest.raises(RankyardError, match="neither a masked-LM nor a classification head"):
        load(str(bare))
    folder = save_model(tmp_path / "wordless", "bert", "mlm")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(RankyardError, match="tokenizer"):
        load(str(folder))


def test_a_damaged_or_missing_model_gets_a_message(tmp_path):
    (save_model(tmp_path, "bert", "mlm") / "model.safetensors").write_bytes(b"cut short")
    for model in (str(tmp_path), str(tmp_path / "absent"), "nobody/nothing"):
        with pytest.raises(RankyardError, match="Cannot load the model"):
            load(model)


def test_a_model_zoos_own_class_is_not_served_as_a_stock_one(tmp_path):
    config = save_model(tmp_path, "bert", "mlm", rankyard={"model_def": "zoo.make"}) / "config.json"
    assert load(str(tmp_path)).task == "mlm"
    config.write_text(config.read_text().replace("BertForMaskedLM", "GatedBert"))
    with pytest.raises(RankyardError, match="GatedBert from a model zoo"):
        load(str(tmp_path))


def test_models_come_from_s3(emulator, mlm_folder, classifier_folder):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="models")
    for prefix, folder in {"runs/a/model": classifier_folder, "runs/a/checkpoints/step-1": mlm_folder}.items():
        for file in folder.iterdir():
            s3.upload_file(str(file), "models", f"{prefix}/{file.name}")
    assert load("s3://models/runs/a").task == load("s3://models/runs/a/model/").task == "classify"
    assert load("s3://models/runs/a/checkpoints/step-1").task == "mlm"
    with pytest.raises(RankyardError, match=r"holds no config\.json"):
        load("s3://models/runs/a/checkpoints/step-")
    with pytest.raises(RankyardError, match="Cannot read the model s3://absent/x"):
        load("s3://absent/x")
