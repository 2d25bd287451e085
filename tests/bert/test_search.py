"""Search is measured as by pytrec_eval, and trained as by sentence-transformers."""

import itertools
import json
import shutil
import statistics

import numpy as np
import pytest
import pytrec_eval
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder, SentenceTransformer, util
from sentence_transformers.cross_encoder import losses as reranker_losses
from sentence_transformers.sentence_transformer import losses, modules

from rankyard.runner.api import evaluate_job, mine_job, train_job
from rankyard.runner.bert.search.collection import Query
from rankyard.runner.bert.search.figures import search_figures
from rankyard.runner.bert.search.searcher import Ranking
from rankyard.runner.errors import RankyardError
from tests.support.bert import run_here, run_ranks, run_with_defaults, write_csv
from tests.support.parity import assert_same_gradients, gradients
from tests.support.rig import INPUTS
from tests.support.task_data import pair_rows, write_beir, write_jsonl, write_task_data
from tests.support.tiny_model import make_tiny_model

pytestmark = pytest.mark.usefixtures("on_cpu")
ONE_STEP = {"batch_size": 8, "micro_batch_size": 3, "max_steps": 1, "precision": "fp32"}
ROWS = [(query, answer, f"not {wrong}", f"old {wrong}") for query, answer, wrong in pair_rows(8)]
PROMPTS = {"query": "what ", "document": "book "}


def trec_figures(grades, scores):
    """Both are by query and document."""
    names = {
        "ndcg_at_10": "ndcg_cut_10",
        "recall": "success_1",
        "recall_at_10": "recall_10",
        "recall_at_100": "recall_100",
    }
    found = (
        pytrec_eval.RelevanceEvaluator(grades, {"ndcg_cut", "success", "recall", "recip_rank"})
        .evaluate(scores)
        .values()
    )
    figures = {ours: statistics.fmean(each[theirs] for each in found) for ours, theirs in names.items()}
    return figures | {"mrr_at_10": statistics.fmean(each["recip_rank"] * (each["recip_rank"] >= 0.1) for each in found)}


def ours(grades, scores):
    order = np.argsort(-np.array(scores), kind="stable")
    figures = search_figures([Query("", grades)], [Ranking(order, np.array(scores, np.float32)[order])])
    return {name: value for name, value in figures.items() if name != "loss"}


def theirs(grades, scores):
    return trec_figures(
        {"q": {str(n): grade for n, grade in grades.items()}},
        {"q": {str(n): float(each) for n, each in enumerate(scores)}},
    )


GRADES = st.dictionaries(st.integers(0, 29), st.integers(0, 3), min_size=1).filter(lambda each: any(each.values()))


@settings(deadline=None)
@given(GRADES, st.integers(1, 120).flatmap(lambda size: st.permutations(range(size))))
def test_the_figures_are_pytrec_evals(grades, scores):
    assert ours(grades, scores) == pytest.approx(theirs(grades, scores))


@pytest.mark.parametrize("above", [0, 8])
def test_a_tie_counts_as_the_mean_over_its_orders(above):
    grades, first = {above: 1, above + 2: 2, above + 3: 0}, [9 - n / 2 for n in range(above)]
    each = [theirs(grades, [*first, *order]) for order in itertools.permutations(range(4))]
    wanted = {name: statistics.fmean(figures[name] for figures in each) for name in each[0]}
    assert ours(grades, [*first, 1, 1, 1, 1]) == pytest.approx(wanted)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    parts = [
        modules.Transformer(str(make_tiny_model(folder / "base", dropout=0.0, initializer_range=0.2))),
        modules.Pooling(32),
    ]
    SentenceTransformer(modules=parts, device="cpu", prompts=PROMPTS).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    named = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    return make_tiny_model(
        tmp_path_factory.mktemp("reranker"), labels=["LABEL_0"], dropout=0.0, initializer_range=0.3, **named
    )


@pytest.fixture(scope="module")
def beir(tmp_path_factory):
    return write_beir(tmp_path_factory.mktemp("beir"))


def read_beir(folder, split):
    def texts(name):
        rows = map(json.loads, (folder / name).read_text().splitlines())
        return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in rows}

    grades = {}
    for query, document, grade in map(str.split, (folder / f"qrels/{split}.tsv").read_text().splitlines()[1:]):
        grades.setdefault(query, {})[document] = int(grade)
    return {key: text for key, text in texts("queries.jsonl").items() if key in grades}, texts("corpus.jsonl"), grades


def similarities(model, queries, corpus):
    peer = SentenceTransformer(str(model), device="cpu")
    found = peer.similarity(peer.encode_query(list(queries.values())), peer.encode_document(list(corpus.values())))
    return {query: dict(zip(corpus, row, strict=True)) for query, row in zip(queries, found.tolist(), strict=True)}


def best(scores, count):
    return sorted(scores, key=scores.get, reverse=True)[:count]


def assert_figures(run, wanted):
    assert {name: run.figures[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("similarity", ["cosine", "dot"])
def test_a_beir_folder_is_searched_with_the_models_prompts_and_similarity(similarity, embedder, beir, tmp_path):
    model = shutil.copytree(embedder, tmp_path / "model")
    (file := model / "config_sentence_transformers.json").write_text(file.read_text().replace("cosine", similarity))
    queries, corpus, grades = read_beir(beir, "test")
    run = run_with_defaults("evaluate", tmp_path, model, data=beir)
    assert_figures(run, trec_figures(grades, similarities(model, queries, corpus)) | {"examples": 20})
    assert 0.1 < run.figures["ndcg_at_10"] < 0.95


def test_a_reranker_is_measured_on_the_retrievers_candidates(embedder, reranker, beir, tmp_path):
    queries, corpus, grades = read_beir(beir, "test")
    found, peer = similarities(embedder, queries, corpus), CrossEncoder(str(reranker), device="cpu")
    candidates = {query: best(scores, 15) for query, scores in found.items()}
    scores = {
        query: dict(zip(keys, peer.predict([(queries[query], corpus[key]) for key in keys]).tolist(), strict=True))
        for query, keys in candidates.items()
    }
    run = run_with_defaults("evaluate", tmp_path, reranker, data=beir, retriever=embedder, candidates=15)
    assert_figures(
        run, trec_figures(grades, scores) | {"retriever_ndcg_at_10": trec_figures(grades, found)["ndcg_at_10"]}
    )
    with pytest.raises(RankyardError, match="--retriever"):
        run_with_defaults("evaluate", tmp_path, reranker, data=beir)


def test_a_reranker_is_measured_only_on_queries_whose_documents_differ_in_grade(embedder, reranker, tmp_path):
    def evaluate(rows, **more):
        data = write_csv(tmp_path / "a.csv", rows, ("query", "document", "relevance"))
        return run_with_defaults("evaluate", tmp_path, reranker, data=data, **more)

    alone = [(query, answer, n % 2) for n, (query, answer, *_) in enumerate(ROWS[2:])]
    graded = [(query, text, grade) for query, *texts in ROWS[:2] for text, grade in zip(texts, (3, 0, 1), strict=True)]
    peer, grades, scores = CrossEncoder(str(reranker), device="cpu"), {}, {}
    for query, text, grade in graded:
        grades.setdefault(query, {})[text] = grade
        scores.setdefault(query, {})[text] = float(peer.predict([(query, text)])[0])
    assert_figures(evaluate(alone + graded), trec_figures(grades, scores) | {"examples": 2})
    with pytest.raises(RankyardError, match=r"both right and wrong documents.*--retriever"):
        evaluate(alone)
    with pytest.raises(RankyardError, match="not right answers for --retriever"):
        evaluate([(*row[:2], row[2] / 2) for row in graded], retriever=embedder)


def test_naming_a_pairs_columns_drops_its_year_but_not_its_score(embedder, tmp_path):
    rows = [(query, answer, n % 2, 2020 + n % 3) for n, (query, answer, *_) in enumerate(ROWS)]
    data = write_csv(tmp_path / "a.csv", rows, ("one", "other", "similar", "year"))
    run = run_with_defaults("evaluate", tmp_path, embedder, data=data, text_column="one", pair_column="other")
    assert "spearman" in run.figures and "ndcg_at_10" not in run.figures


def test_a_trained_reranker_keeps_its_length_and_reads_pairs_by_their_usual_names(reranker, tmp_path):
    own = CrossEncoder(str(reranker), device="cpu").max_length
    data = write_csv(tmp_path / "a.csv", [row[:3] for row in ROWS], ("query", "positive", "negative"))
    trained = run_with_defaults("train", tmp_path / "run", reranker, data=data, max_length=8, **ONE_STEP).path / "model"
    assert CrossEncoder(str(trained), device="cpu").max_length == own > 8
    pairs = [row[:2] for row in ROWS]
    data = write_csv(tmp_path / "b.csv", pairs, ("query", "document"))
    lines = run_with_defaults("predict", tmp_path, trained, task="predict", data=data).lines("predictions.jsonl")
    wanted = CrossEncoder(str(trained), device="cpu").predict(pairs)
    assert [line["score"] for line in lines] == pytest.approx(wanted, abs=1e-5)


def test_a_corpus_is_not_embedded_as_queries(embedder, beir, tmp_path):
    with pytest.raises(RankyardError, match="holds documents, but --as is query"):
        run_with_defaults("predict", tmp_path, embedder, task="predict", data=beir, as_="query")


def test_in_pairs_a_repeated_query_has_several_answers_and_ties_count_fairly(embedder, tmp_path):
    tied = run_with_defaults(
        "evaluate", tmp_path, embedder, data=INPUTS / "thai-pairs.csv", query_prefix="", document_prefix=""
    )
    assert tied.figures["recall"] == 0.25 and "4 rows mostly as [UNK]" in tied.summary["data"]["notices"][-1]
    rows = [
        (query, f"{query} {more}") for query in ("the red cat sat", "my bank card") for more in ("a", "a", "the", "it")
    ]
    run = run_with_defaults(
        "evaluate", tmp_path, embedder, data=write_csv(tmp_path / "a.csv", rows, ("query", "positive"))
    )
    grades = {query: {answer: 1 for asked, answer in rows if asked == query} for query, _ in rows}
    scores = similarities(embedder, {query: query for query in grades}, {answer: answer for _, answer in rows})
    assert_figures(run, trec_figures(grades, scores) | {"examples": 2})


def test_a_corpus_that_holds_a_query_does_not_answer_it_with_itself(embedder, tmp_path):
    folder = write_beir(tmp_path / "beir")
    plain = run_with_defaults("evaluate", tmp_path, embedder, data=folder).figures
    with (folder / "corpus.jsonl").open("a") as file:
        file.write((folder / "queries.jsonl").read_text().splitlines(keepends=True)[-1])
    assert run_with_defaults("evaluate", tmp_path, embedder, data=folder).figures["recall"] == plain["recall"]


def test_what_is_no_search_data_is_refused_with_the_way_out(embedder, reranker, beir, tmp_path):
    graded = write_csv(
        tmp_path / "a.csv", [(*row[:2], n % 4) for n, row in enumerate(ROWS)], ("query", "document", "label")
    )
    for task, model, data, message in [
        ("embed", embedder, beir / "qrels/train.tsv", "holds only ids. Give the folder"),
        ("classify", embedder, beir, "BEIR folder.*--task embed"),
        ("rerank", reranker, INPUTS / "same-query.csv", "rankyard mine"),
        ("rerank", reranker, graded, "from 0 to 3, like grades"),
        ("regress", reranker, write_task_data("rerank", tmp_path), "--task rerank"),
    ]:
        with pytest.raises(RankyardError, match=message):
            run_with_defaults("train", tmp_path, model, task=task, data=data)
    with pytest.raises(RankyardError, match="--retriever is for rerank"):
        train_job(beir, task="embed", model=embedder, retriever=embedder)
    with pytest.raises(RankyardError, match="must be an embedder"):
        evaluate_job(beir, model=reranker, retriever=reranker)
    with pytest.raises(RankyardError, match="must be a reranker"):
        mine_job(beir, model=embedder, teacher=embedder)


def scaled_cosines(one, other):
    return 20 * util.pairwise_cos_sim(one, other)


@pytest.mark.parametrize("kind", ["negatives", "margins", "order"])
def test_an_embedders_loss_and_gradients_equal_theirs(kind, embedder, first_gradients, tmp_path):
    scores = torch.randn(8, 3, generator=torch.Generator().manual_seed(0)).mul(4).round()
    rows = [{"query": query, "positive": answer, "negatives": wrong} for query, answer, *wrong in ROWS]
    peer = SentenceTransformer(str(embedder), device="cpu")
    loss, labels, columns = losses.MultipleNegativesRankingLoss(peer), None, list(zip(*ROWS, strict=True))
    if kind == "margins":
        rows = [row | {"scores": own} for row, own in zip(rows, scores.tolist(), strict=True)]
        loss, labels = losses.MarginMSELoss(peer, scaled_cosines), scores[:, :1] - scores[:, 1:]
    elif kind == "order":
        rows = [
            {"query": row[0], "document": row[1], "score": own[0]}
            for row, own in zip(ROWS, scores.tolist(), strict=True)
        ]
        loss, labels, columns = losses.CoSENTLoss(peer), scores[:, 0], columns[:2]
    run = run_with_defaults(
        "train", tmp_path, embedder, task="embed", data=write_jsonl(tmp_path / "a.jsonl", rows), **ONE_STEP
    )
    features = [peer.preprocess(list(texts), PROMPTS["document" if n else "query"]) for n, texts in enumerate(columns)]
    wanted = loss(features, labels)
    assert run.losses == pytest.approx([wanted.item()], rel=1e-4)
    assert_same_gradients(first_gradients, gradients(peer[0].auto_model, wanted), 1e-3)


def test_no_right_answer_of_a_query_nor_a_copy_of_one_is_a_negative(embedder, tmp_path):
    rows = [("a cat", "the dog", "the dog"), ("a cat", "red bird", "a cat"), ("my card", "the dog", "")]
    data = write_csv(tmp_path / "a.csv", rows, ("query", "positive", "negative"))
    run = run_with_defaults(
        "train", tmp_path, embedder, task="embed", data=data, query_prefix="", document_prefix="", **ONE_STEP
    )
    peer = SentenceTransformer(str(embedder), device="cpu")
    logits = 20 * peer.similarity(peer.encode(["my card"]), peer.encode(["the dog", "red bird", "a cat"]))[0]
    assert run.losses == pytest.approx([-logits.log_softmax(0)[0].item() / 3], abs=1e-4)  # The others have no rival.


@pytest.mark.parametrize(
    ("labels", "loss"),
    [([0, 1] * 4, reranker_losses.BinaryCrossEntropyLoss), ([n - 3.5 for n in range(8)], reranker_losses.MSELoss)],
)
def test_a_rerankers_loss_and_gradients_equal_theirs(labels, loss, reranker, first_gradients, tmp_path):
    rows = [(*row[:2], label) for row, label in zip(ROWS, labels, strict=True)]
    data = write_csv(tmp_path / "a.csv", rows, ("query", "document", "label"))
    run = run_with_defaults("train", tmp_path, reranker, task="rerank", data=data, **ONE_STEP)
    peer = CrossEncoder(str(reranker), device="cpu")
    wanted = loss(peer)([list(column) for column in zip(*rows, strict=True)][:2], torch.tensor(labels).float())
    assert run.losses == pytest.approx([wanted.item()], rel=1e-4)
    assert_same_gradients(first_gradients, gradients(peer.model, wanted), 1e-3)


@pytest.mark.parametrize("start", ["reranker", "embedder"])
def test_a_trained_reranker_scores_as_in_its_library_and_takes_only_pairs(start, request, tmp_path):
    data = write_task_data("rerank", tmp_path)
    run = run_with_defaults(
        "train", tmp_path / "run", request.getfixturevalue(start), task="rerank", data=data, eval_split=0.2, **ONE_STEP
    )
    assert run.summary["best"]["metric"] == "ndcg_at_10" and ("eval_before" in run.summary) == (start == "reranker")
    lines = run_with_defaults("predict", tmp_path, run.path / "model", task="predict", data=data).lines(
        "predictions.jsonl"
    )
    wanted = CrossEncoder(str(run.path / "model"), device="cpu").predict(
        [(line["text"], line["pair"]) for line in lines]
    )
    assert [line["score"] for line in lines] == pytest.approx(wanted, abs=1e-5)
    with pytest.raises(RankyardError, match=r'this row is one text.*"text_pair": "a document"'):
        run_with_defaults("predict", tmp_path, run.path / "model", task="predict", data=INPUTS / "people.txt")


def test_prefixes_become_the_trained_models_prompts(tiny, beir, tmp_path):
    prefixes = {"query_prefix": "how ", "document_prefix": "film "}
    model = (
        run_with_defaults("train", tmp_path / "run", tiny, task="embed", data=beir, **prefixes, **ONE_STEP).path
        / "model"
    )
    peer, (_, corpus, _) = SentenceTransformer(str(model), device="cpu"), read_beir(beir, "test")
    assert peer.prompts == {"query": "how ", "document": "film "}
    queries = {row["_id"]: row["text"] for row in map(json.loads, (beir / "queries.jsonl").read_text().splitlines())}
    for side, file, texts, encode in (
        (None, "", corpus, peer.encode_document),
        ("query", "queries.jsonl", queries, peer.encode_query),
    ):
        lines = run_with_defaults("predict", tmp_path, model, task="predict", data=beir / file, as_=side).lines(
            "predictions.jsonl"
        )
        assert [line["_id"] for line in lines] == list(texts)
        np.testing.assert_allclose([line["embedding"] for line in lines], encode(list(texts.values())), atol=1e-5)


def test_mining_finds_the_nearest_wrong_answers_in_a_file_that_both_tasks_train_on(embedder, reranker, beir, tmp_path):
    run = run_with_defaults("mine", tmp_path / "mine", embedder, task="embed", data=beir, teacher=reranker, negatives=3)
    queries, corpus, grades = read_beir(beir, "train")
    found, peer, wanted = similarities(embedder, queries, corpus), CrossEncoder(str(reranker), device="cpu"), []
    for query, own in grades.items():
        wrong = [corpus[key] for key in best(found[query], 9) if not own.get(key)][:3]
        wanted += [(queries[query], corpus[key], wrong) for key, grade in own.items() if grade]
    rows = run.lines("negatives.jsonl")
    assert sorted((row["query"], row["positive"], row["negatives"]) for row in rows) == sorted(wanted)
    pairs = [(rows[0]["query"], text) for text in (rows[0]["positive"], *rows[0]["negatives"])]
    assert rows[0]["scores"] == pytest.approx(peer.predict(pairs), abs=1e-4)
    for task, model, each in (("embed", embedder, 1), ("rerank", reranker, 4)):
        trained = run_with_defaults(
            "train", tmp_path / task, model, task=task, data=run.path / "negatives.jsonl", **ONE_STEP
        )
        assert trained.summary["data"]["rows"] == each * len(rows)
    assert trained.losses[0] < 1e-6  # It is its own teacher.


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["negatives", "margins", "order", "rerank"])
def test_three_ranks_mine_train_and_measure_as_one_does_and_a_checkpoint_resumes(
    kind, embedder, reranker, beir, tmp_path
):
    mining = {"task": "embed", "model": embedder, "data": beir, "teacher": reranker if kind == "margins" else None}
    one, three = run_here("mine", tmp_path / "m1", **mining), run_ranks("mine", tmp_path / "m3", 3, **mining)
    rows = one.lines("negatives.jsonl")
    assert [row["negatives"] for row in three.lines("negatives.jsonl")] == [row["negatives"] for row in rows]
    if kind == "order":
        rows = [{"query": row["query"], "document": row["positive"], "score": n % 4} for n, row in enumerate(rows)]
    options = {"data": write_jsonl(tmp_path / "a.jsonl", rows), "eval_data": beir, "task": "embed", "model": embedder}
    if kind == "rerank":
        options |= {"task": "rerank", "model": reranker, "retriever": embedder, "candidates": 10}
    options |= {"max_steps": 6, "batch_size": 7, "checkpoint_every": 4, "precision": "fp32"}
    one, three = run_here("train", tmp_path / "one", **options), run_ranks("train", tmp_path / "three", 3, **options)
    resumed = run_here("train", tmp_path / "resumed", checkpoint=three.path / "checkpoints/step-4", **options)
    assert three.losses + resumed.losses == pytest.approx(one.losses + one.losses[4:], rel=1e-3)
    assert three.figures == pytest.approx(one.figures, abs=1e-3) == resumed.figures
