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


def synthetic(folder: Path) -> Data:
    """Random words. They serve for speed, which depends on lengths alone, but not for accuracy."""
    rng = random.Random(0)
    words = _DEMO.read_text().split()
    lines = [" ".join(rng.choices(words, k=90)) + "\n" for _ in range(2400)]
    (folder / "prose.txt").write_text("".join(lines))
    with (folder / "questions.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "category"])
        for n in range(10_000):
            length = 1 + int(rng.lognormvariate(2.3, 0.5))
            writer.writerow([" ".join(rng.choices(words, k=length)), f"c{n % 77}"])
    return Data(folder / "prose.txt", folder / "questions.csv", None)
