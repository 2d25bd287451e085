"""The CPU benchmarks' data: the real sets, or without them, made-up ones of the same size."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path

_DEMO = Path(__file__).parents[2] / "examples" / "demo.txt"


@dataclass(frozen=True)
class Data:
    prose: Path
    questions: Path
    test_questions: Path | None
    prose_name: str = "made-up text"
    questions_name: str = "made-up questions"


def real(folder: Path) -> Data:
    banking = folder / "banking77"
    return Data(folder / "wikitext-2/valid.txt", banking / "train.csv", banking / "test.csv", "WikiText-2", "Banking77")


def made_up(folder: Path) -> Data:
    """Good for speed, which depends on lengths alone, but not for accuracy."""
    chance, words = random.Random(0), _DEMO.read_text().split()
    (folder / "prose.txt").write_text("".join(" ".join(chance.choices(words, k=90)) + "\n" for _ in range(2400)))
    with (folder / "questions.csv").open("w", newline="") as file:
        texts = (" ".join(chance.choices(words, k=1 + int(chance.lognormvariate(2.3, 0.5)))) for _ in range(10_000))
        csv.writer(file).writerows([("text", "category"), *((text, f"c{n % 77}") for n, text in enumerate(texts))])
    return Data(folder / "prose.txt", folder / "questions.csv", None)
