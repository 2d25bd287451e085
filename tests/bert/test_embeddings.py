"""--task embed, beside sentence-transformers."""

import numpy as np
import pytest
import torch
from scipy import stats
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from sklearn.metrics.pairwise import cosine_similarity

from rankyard.runner.bert.loop.contrastive import ContrastiveForwardBackward
from rankyard.runner.errors import RankyardError
from tests.support.bert import labelled_rows, run_here, write_csv
from tests.support.parity import assert_same_gradients, gradients
from tests.support.task_data import pair_rows, write_task_data
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
TEXTS = [text for text, _ in labelled_rows(60)]


def theirs(folder, pooling="mean", *more):
    parts = [modules.Transformer(str(folder)), modules.Pooling(32, pooling), *more]
    return SentenceTransformer(modules=parts, device="cpu")


def vectors(model, data, folder, **options):
    run = run_here("predict", folder, task="predict", model=model, data=data, **options)
    return np.array([line["embedding"] for line in run.lines("predictions.jsonl")])


@pytest.mark.parametrize(
    ("family", "pooling", "texts", "micro_batch_size"),
    [("bert", "mean", 2, None), ("bert", "cls", 3, 4), ("distilbert", "max", 3, None), ("mpnet", "mean", 2, 3)],
)
def test_loss_and_gradients_equal_theirs(family, pooling, texts, micro_batch_size, first_gradients, tmp_path):
    model = make_tiny_model(tmp_path / "model", family, dropout=0.0, initializer_range=0.2)
    rows = [(query, answer, f"not {wrong}")[:texts] for query, answer, wrong in pair_rows(10)]
    data = write_csv(tmp_path / "a.csv", rows, ("anchor", "positive", "negative")[:texts])
    options = {"batch_size": 10, "micro_batch_size": micro_batch_size, "max_steps": 1, "precision": "fp32"}
    run = run_here("train", tmp_path / "run", task="embed", model=model, data=data, pooling=pooling, **options)

    peer = theirs(model, pooling)
    features = [peer.preprocess(list(column)) for column in zip(*rows, strict=True)]
    loss = losses.MultipleNegativesRankingLoss(peer)(features, None)
    assert run.losses == pytest.approx([loss.item()], abs=1e-4)
    assert_same_gradients(first_gradients, gradients(peer[0].auto_model, loss), 1e-3)


def test_a_shared_document_is_encoded_once_and_gets_each_rows_gradient(first_gradients, tmp_path, monkeypatch):
    model = make_tiny_model(tmp_path / "model", "bert", dropout=0.0, initializer_range=0.2)
    rows = [(query, answer, "a cat") for query, answer, _ in pair_rows(4)] + [("a dog", "a dog", "a cat")]
    data = write_csv(tmp_path / "a.csv", rows, ("anchor", "positive", "negative"))
    batches, run = [], ContrastiveForwardBackward.run
    monkeypatch.setattr(ContrastiveForwardBackward, "run", lambda *given: batches.extend(given[1]) or run(*given))
    options = {"batch_size": 5, "max_steps": 1, "precision": "fp32"}
    run_here("train", tmp_path / "run", task="embed", model=model, data=data, **options)

    peer = theirs(model)
    features = [peer.preprocess(list(column)) for column in zip(*rows, strict=True)]
    (batch,) = batches
    assert len(batch.input_ids) == 5 + 5 + 1  # "a dog" is read as a query, and again as a document.
    assert batch.num_tokens == sum(each["attention_mask"].sum() for each in features)
    loss = losses.MultipleNegativesRankingLoss(peer)(features, None)
    assert_same_gradients(first_gradients, gradients(peer[0].auto_model, loss), 1e-3)


def test_a_micro_batch_drops_the_same_units_in_both_of_its_passes(tiny, tmp_path, monkeypatch):
    passes, run = [], ContrastiveForwardBackward.run

    def note_passes(self, micro_batches, seed):
        logits = self.forward.logits
        monkeypatch.setattr(self.forward, "logits", lambda batch: passes.append(logits(batch)) or passes[-1])
        run(self, micro_batches, seed)

    monkeypatch.setattr(ContrastiveForwardBackward, "run", note_passes)
    data = write_csv(tmp_path / "a.csv", [("a cat", "a dog")] * 3, ("anchor", "positive"))
    run_here("train", tmp_path, task="embed", model=tiny, data=data, max_steps=1, micro_batch_size=1)
    first, second, _, second_again, first_again = passes
    assert torch.equal(first, first_again) and torch.equal(second, second_again) and not torch.equal(first, second)


@pytest.fixture(scope="module")
def trained(tiny, topics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    options = {"max_steps": 80, "batch_size": 6, "learning_rate": 5e-3, "max_length": 16, "pooling": "max"}
    data = write_task_data("embed", folder)
    return run_here("train", folder / "run", task="embed", model=tiny, data=data, eval_data=topics, **options)


def test_it_learns_and_sentence_transformers_opens_the_result(trained, tiny, topics, tmp_path):
    peer = SentenceTransformer(str(trained.path / "model"), device="cpu")
    assert peer.max_seq_length == 16
    wanted = peer.encode(TEXTS)
    np.testing.assert_allclose(vectors(trained.path / "model", topics, tmp_path, max_length=16), wanted, atol=1e-5)
    labels = np.array([label for _, label in labelled_rows(60)])
    nearest = (cosine_similarity(wanted) - 9 * np.eye(60)).argmax(1)
    assert trained.figures["accuracy"] == (labels[nearest] == labels).mean() > 0.75
    untrained = run_here("evaluate", tmp_path, task="embed", model=tiny, data=topics, pooling="max")
    assert untrained.figures["accuracy"] < 0.6


def test_scored_pairs_give_spearman_and_plain_pairs_recall(tiny, tmp_path):
    rows = [(one, other, n % 7) for n, (one, other, _) in enumerate(pair_rows(40))]
    cosines = cosine_similarity(*(theirs(tiny).encode([row[n] for row in rows]) for n in (0, 1)))
    scored = write_csv(tmp_path / "a.csv", rows, ("sentence1", "sentence2", "score"))
    run = run_here("evaluate", tmp_path, task="embed", model=tiny, data=scored)
    wanted = stats.spearmanr([row[2] for row in rows], cosines.diagonal()).statistic
    assert run.figures["spearman"] == pytest.approx(wanted, abs=1e-3)
    assert "names no pooling" in run.summary["data"]["notices"][0]

    pairs = write_csv(tmp_path / "b.csv", [row[:2] for row in rows], ("anchor", "positive"))
    found = run_here("evaluate", tmp_path, task="embed", model=tiny, data=pairs).figures
    ranks = (cosines > cosines.diagonal()[:, None] + 1e-6).sum(1)
    assert (found["recall"], found["recall_at_10"]) == pytest.approx(
        ((ranks < 1).mean(), (ranks < 10).mean()), abs=0.03
    )


@pytest.mark.parametrize(
    "pooling", ["mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", ("mean", "cls")], ids=str
)
def test_their_models_open_here_with_their_pooling(pooling, tiny, topics, tmp_path):
    peer = theirs(tiny, pooling, *[modules.Normalize()] if pooling == "cls" else [])
    peer.save(str(tmp_path / "model"), create_model_card=False)
    np.testing.assert_allclose(vectors(tmp_path / "model", topics, tmp_path), peer.encode(TEXTS), atol=1e-5)


def test_a_model_whose_vectors_would_differ_from_theirs_is_refused(tiny, topics, tmp_path):
    theirs(tiny, "mean", modules.Dense(32, 8)).save(str(tmp_path / "model"), create_model_card=False)
    with pytest.raises(RankyardError, match="Transformer, Pooling, Dense, which rankyard does not apply"):
        vectors(tmp_path / "model", topics, tmp_path)
