"""Search on XQuAD, beside sentence-transformers: `python -m benchmarks.search --data FOLDER`."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

from .trainer.measure import Workload, compare, hub_model, ours, outcome, peer, rankyard, scratch, tiny_model, trainer

_EMBEDDER, _RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
# By sentence-transformers and pytrec_eval: that embedder's nDCG at 10, and trained BERT-Tiny's over three seeds.
_AS_IT_IS, _TRAINED = 0.9348, (0.787 + 0.774 + 0.778) / 3
_MARGIN = 0.02


def figures(*arguments: Any) -> dict[str, Any]:
    with scratch() as folder:
        rankyard(folder, *arguments)
        return dict(json.loads((folder / "run/summary.json").read_text())["eval"])


def mined(xquad: Path) -> list[dict[str, Any]]:
    with scratch() as folder:
        rankyard(folder, "mine", f"--model={hub_model(_EMBEDDER)}", f"--data={xquad}", "--negatives=1")
        return [json.loads(line) for line in (folder / "run/negatives.jsonl").open()]


def write_csv(path: Path, rows: list[tuple[Any, ...]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def embedder(xquad: Path, rows: list[dict[str, Any]], folder: Path, repeats: int) -> bool:
    print("\n### Embedders\n")
    found = figures("evaluate", f"--model={hub_model(_EMBEDDER)}", f"--data={xquad}")["ndcg_at_10"]
    met = outcome(f"{_EMBEDDER} has nDCG {found:.4f}, which is off by", abs(found - _AS_IT_IS), most=0.0001)
    flags = [
        "--task=embed",
        f"--model={tiny_model()}",
        f"--data={xquad}",
        f"--eval-data={xquad}",
        "--learning-rate=3e-4",
    ]
    found = figures("train", *flags, "--epochs=3", "--max-length=128")["ndcg_at_10"]
    met &= outcome("Trained BERT-Tiny's nDCG", found, least=round(_TRAINED - _MARGIN, 3))
    pairs = write_csv(
        folder / "pairs.csv", [("anchor", "positive"), *((row["query"], row["positive"]) for row in rows)]
    )
    workload = Workload("embed", tiny_model(), pairs, steps=78, warm_steps=7)
    contestants = {"rankyard": lambda: ours(workload), "sentence-transformers": lambda: trainer(workload)}
    speeds = compare("BERT-Tiny, 3 epochs of XQuAD", contestants, repeats)
    return (
        outcome("Times its speed", speeds["rankyard"]["speed"] / speeds["sentence-transformers"]["speed"], least=1.5)
        and met
    )


def reranker(xquad: Path, rows: list[dict[str, Any]], folder: Path) -> bool:
    print(f"\n### {_RERANKER}, one epoch of each answer and its hardest negative\n")
    judged = [
        (row["query"], text, int(n == 0)) for row in rows for n, text in enumerate([row["positive"], *row["negatives"]])
    ]
    data = write_csv(folder / "judged.csv", [("query", "document", "label"), *judged])
    flags = ["--task=rerank", f"--model={hub_model(_RERANKER)}", f"--data={data}", "--epochs=1", "--learning-rate=2e-5"]
    flags += ["--batch-size=32", "--max-length=256"]
    rankyard(folder, "train", *flags)
    peer(*flags, output=folder / "peer")
    measure = [
        "evaluate",
        f"--data={xquad}",
        f"--retriever={hub_model(_EMBEDDER)}",
        "--candidates=5",
        "--max-length=256",
    ]
    models = {
        "before": hub_model(_RERANKER),
        "sentence-transformers": folder / "peer/model",
        "rankyard": folder / "run",
    }
    found = {name: figures(*measure, f"--model={model}")["ndcg_at_10"] for name, model in models.items()}
    print(f"- nDCG at 10: {', '.join(f'{name} {value:.4f}' for name, value in found.items())}")
    return outcome(
        "The difference from the peer", abs(found["rankyard"] - found["sentence-transformers"]), most=_MARGIN
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with xquad/, as in docs/benchmarks.md")
    parser.add_argument("--repeats", type=int, default=3, help="how often each speed is measured")
    parser.add_argument("--only", choices=["embedder", "reranker"], help="default: both")
    options = parser.parse_args()
    rows = mined(xquad := options.data.resolve() / "xquad")
    with scratch() as folder:
        met = [embedder(xquad, rows, folder, options.repeats)] if options.only != "reranker" else []
        met += [reranker(xquad, rows, folder)] if options.only != "embedder" else []
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
