"""A model answers as in its own library, or is refused by name. A trained one keeps its settings."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from rankyard.runner.bert.model.config import open_config
from rankyard.runner.errors import RankyardError
from tests.support.bert import run_here, run_with_defaults, write_csv
from tests.support.task_data import write_task_data
from tests.support.tiny_model import VOCABULARY, make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
TEXTS = ["the cat sat", "a big red bird ate the small green fish in the river " * 20]
# Each with values that are usual, that change the answer, or that some release once acted on.
KEYS = {
    "hidden_act": ["gelu", "relu", "gelu_new", "silu"],
    "layer_norm_eps": [1e-12, 0.1],
    "is_decoder": [False, True],
    "num_attention_heads": [1, 4, 5],
    "num_hidden_layers": [1, 3],
    "type_vocab_size": [2, 3],
    "chunk_size_feed_forward": [0, 1],
    "return_dict": [False],
    "pad_token_id": [0, 7],
    "position_embedding_type": ["absolute", "relative_key"],
    "pruned_heads": [{}, {"0": [1]}],
    "problem_type": ["single_label_classification", "multi_label_classification"],
    "architectures": [["BertForSequenceClassification"], ["OwnForSequenceClassification"]],
    "auto_map": [{"AutoModel": "own.Model"}],
    "quantization_config": [{"quant_method": "gptq"}],
    "a_key_of_its_own": [1, "text"],
}
LEFT_OVER = ["cls.predictions.bias", "bert.embeddings.position_ids"]
OF_ANOTHER_DESIGN = ["bert.encoder.layer.0.attention.self.distance_embedding.weight", "crf.transitions", "bert.rope.w"]


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def add_weights(folder, names):
    file = folder / "model.safetensors"
    save_file(load_file(file) | {name: torch.randn(4) for name in names}, file, {"format": "pt"})


def predicted(model, folder, rows=tuple((text,) for text in TEXTS), **given):
    data = write_csv(folder / "rows.csv", rows, ("text", "pair")[: len(rows[0])])
    return run_with_defaults("predict", folder / "predict", model, data=data, task="predict", **given).lines(
        "predictions.jsonl"
    )


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("classifier"), labels=["a", "b", "c"], initializer_range=0.3)


@pytest.fixture
def embedder(tiny, tmp_path):
    parts = [modules.Transformer(str(tiny), max_seq_length=100), modules.Pooling(32, "cls"), modules.Normalize()]
    SentenceTransformer(modules=parts, device="cpu").save(str(tmp_path / "embedder"), create_model_card=False)
    return tmp_path / "embedder"


@pytest.mark.slow
@settings(max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from([(key, value) for key, values in KEYS.items() for value in values]), max_size=3).map(dict),
    st.lists(
        st.sampled_from(LEFT_OVER + OF_ANOTHER_DESIGN) | st.from_regex(r"bert\.x[a-z]{1,6}", fullmatch=True), max_size=1
    ),
)
def test_random_keys_and_weights_give_the_librarys_answer_or_a_refusal(classifier, tmp_path_factory, keys, weights):
    folder = tmp_path_factory.mktemp("changed")
    model = shutil.copytree(classifier, folder / "model")
    edit(model / "config.json", **keys)
    add_weights(model, weights)
    try:
        found = [
            {each["label"]: each["score"] for each in line["labels"]} for line in predicted(model, folder, top_k=3)
        ]
    except RankyardError:
        harmless = {"hidden_act", "layer_norm_eps", "is_decoder", "problem_type", "a_key_of_its_own", "return_dict"}
        assert set(keys) - harmless or set(weights) - set(LEFT_OVER)
        return
    assert set(weights) <= set(LEFT_OVER) and keys.get("position_embedding_type") != "relative_key"
    library = transformers.AutoModelForSequenceClassification.from_pretrained(model)
    inputs = transformers.AutoTokenizer.from_pretrained(model)(TEXTS, padding=True, truncation=True, max_length=130)
    logits = library(**inputs.convert_to_tensors("pt"), return_dict=True).logits
    wanted = logits.sigmoid() if "multi" in keys.get("problem_type", "") else logits.softmax(1)
    np.testing.assert_allclose([[row[label] for label in "abc"] for row in found], wanted.detach(), atol=1e-4)


def in_subfolder(model):
    listed = json.loads((model / "modules.json").read_text())
    listed[0]["path"] = "0_Transformer"
    (model / "modules.json").write_text(json.dumps(listed))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model: edit(model / "config.json", auto_map={"AutoModel": "own.Model"}), "auto_map"),
        (lambda model: add_weights(model, ["encoder.layer.0.attention.self.distance.weight"]), "self.distance"),
        (lambda model: edit(model / "config.json", position_embedding_type="alibi"), "position_embedding_type"),
        (lambda model: (model / "adapter_config.json").write_text("{}"), "merge_and_unload"),
        (lambda model: edit(model / "tokenizer_config.json", truncation_side="left"), "truncation_side"),
        (in_subfolder, "0_Transformer"),
    ],
)
def test_what_cannot_be_honoured_is_named(change, named, embedder, tmp_path):
    change(embedder)
    with pytest.raises(RankyardError, match=named):
        predicted(embedder, tmp_path)


@pytest.mark.parametrize("family", ["modernbert", "deberta-v2", "mpnet", "distilbert", "bert", "roberta", "electra"])
def test_a_kind_of_positions_is_refused_only_in_a_family_that_once_applied_it(family, tmp_path):
    make_tiny_model(tmp_path)
    transformers.AutoConfig.for_model(family, position_embedding_type="relative_key_query").save_pretrained(tmp_path)
    if family in ("bert", "roberta", "electra"):
        with pytest.raises(RankyardError, match="position_embedding_type"):
            open_config(tmp_path)
    else:
        assert open_config(tmp_path).model_type == family


def test_the_length_in_a_file_of_an_early_release_is_honoured(embedder, tmp_path):
    (embedder / "sentence_bert_config.json").unlink()
    (embedder / "sentence_distilbert_config.json").write_text('{"max_seq_length": 32}')
    wanted = SentenceTransformer(str(embedder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose([line["embedding"] for line in predicted(embedder, tmp_path)], wanted, atol=1e-5)


def test_a_model_that_counts_positions_after_the_padding_is_cut_where_they_end(tmp_path):
    shape = {"max_position_embeddings": 34, "attention_window": 16, "pad_token_id": 1}
    model = make_tiny_model(tmp_path / "model", "longformer", labels=["a", "b"], **shape)
    assert [line.get("truncated") for line in predicted(model, tmp_path)] == [None, True]


def test_token_types_are_sent_only_if_the_tokenizer_sends_them(tmp_path):
    model = make_tiny_model(tmp_path / "model", "albert", labels=["score"], initializer_range=0.3)
    edit(model / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    pairs = [("the cat sat", "a big dog")]
    found = predicted(model, tmp_path, pairs)[0]["score"]
    assert found == pytest.approx(CrossEncoder(str(model), device="cpu").predict(pairs)[0], abs=1e-5)


@pytest.mark.parametrize("task", ["mlm", "embed"])
def test_an_embedder_keeps_its_modules_and_its_length(task, embedder, tmp_path, capsys):
    run = run_with_defaults(
        "train", tmp_path / "train", embedder, data=write_task_data(task, tmp_path), task=task, max_steps=1
    )
    peer = SentenceTransformer(str(run.path / "model"), device="cpu")
    assert (peer.max_seq_length, peer[1].pooling_mode, len(peer)) == (100, "cls", 3)
    said = capsys.readouterr().out
    assert (
        ("new weights, at random: cls.predictions" in said)
        == ("dropped weights: pooler.dense" in said)
        == (task == "mlm")
    )


def test_a_trained_model_cuts_long_texts_in_a_pipeline_and_has_a_card(tiny, topics, tmp_path):
    options = {"task": "classify", "max_steps": 1, "max_length": 24, "eval_split": 0.2, "model_name": "some/model"}
    run = run_with_defaults("train", tmp_path / "train", tiny, data=topics, **options)
    [wanted] = transformers.pipeline("text-classification", str(run.path / "model"))(TEXTS[1], truncation=True)
    found = predicted(run.path / "model", tmp_path)[1]
    assert (found["label"], found["score"]) == (wanted["label"], pytest.approx(wanted["score"], abs=1e-5))

    from huggingface_hub import ModelCard

    card = ModelCard.load(run.path / "model/README.md")
    assert (card.data.base_model, card.data.pipeline_tag) == ("some/model", "text-classification")
    data, chosen, figures = (json.loads(block.partition("```")[0]) for block in card.text.split("```json")[1:])
    assert (data["--data"]["files"], data["--data"]["held_out"]) == (["topics.csv"], 12)
    assert (chosen["--max-length"], figures["eval"]["accuracy"]) == (24, run.figures["accuracy"])


@pytest.mark.parametrize("size", [20, 5000])
def test_from_scratch_the_sizes_and_special_ids_are_the_tokenizers(size, corpus, tmp_path):
    model = make_tiny_model(tmp_path / "model", "modernbert")
    edit(model / "config.json", vocab_size=size, pad_token_id=size - 1, cls_token_id=size - 2)
    run = run_here("train", tmp_path / "run", task="mlm", model=model, data=corpus, from_scratch=True, max_steps=1)
    config = json.loads((run.path / "model/config.json").read_text())
    assert (config["vocab_size"], config["pad_token_id"], config["cls_token_id"]) == (len(VOCABULARY), 0, 2)
