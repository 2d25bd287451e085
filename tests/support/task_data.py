"""Small made-up data for each task, which a tiny model can learn."""

import json
import random

from tests.support.bert import FILLER, TOPICS, labelled_rows, write_csv, write_text
from tests.support.tiny_model import WORDS

ENTITIES = {"big dog": "ANIMAL", "cat": "ANIMAL", "paris": "PLACE", "river park": "PLACE", "zorro": "ANIMAL"}
SCORES = {"animal": 0.5, "colour": 1.5, "money": 2.5}


def multilabel_rows(count):
    rng, rows = random.Random(0), []
    for _ in range(count):
        labels = sorted(rng.sample(sorted(TOPICS), rng.randint(0, 2)))
        words = [*rng.choices(FILLER, k=rng.randint(1, 6)), *(rng.choice(TOPICS[name].split()) for name in labels)]
        rows.append((" ".join(words), labels))
    return rows


def tagged_rows(count):
    """Each is its words and their IOB2 tags. The tokenizer spells zorro out, in several tokens."""
    rng, rows = random.Random(0), []
    for _ in range(count):
        words, tags = [], []
        for _ in range(rng.randint(1, 3)):
            filler, entity = rng.choices(FILLER[:10], k=rng.randint(0, 3)), rng.choice(sorted(ENTITIES))
            words += [*filler, *entity.split()]
            tags += ["O"] * len(filler) + [f"B-{ENTITIES[entity]}"] + [f"I-{ENTITIES[entity]}"] * entity.count(" ")
        rows.append((words, tags))
    return rows


def pair_rows(count):
    """Two texts of one topic, and one of another."""
    first, second = labelled_rows(count), labelled_rows(count, seed=1)
    return [(first[n][0], second[n][0], second[(n + count // 2) % count][0]) for n in range(count)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_conll(path, rows):
    sentences = ("".join(f"{word} {tag}\n" for word, tag in zip(*row, strict=True)) for row in rows)
    path.write_text("\n".join(sentences))
    return path


def write_beir(folder, documents=150, queries=40):
    """Each query has words of its best document, and one or two others that are less relevant."""
    rng, words = random.Random(0), WORDS.split()
    (folder / "qrels").mkdir(parents=True)
    corpus = [
        {"_id": f"d{n}", "title": rng.choice(["", *words]), "text": " ".join(rng.choices(words, k=8))}
        for n in range(documents)
    ]
    write_jsonl(folder / "corpus.jsonl", corpus)
    asked = [{"_id": f"q{n}", "text": " ".join(rng.sample(corpus[n]["text"].split(), 5))} for n in range(queries)]
    write_jsonl(folder / "queries.jsonl", asked)
    for split, numbers in (("train", range(queries // 2)), ("test", range(queries // 2, queries))):
        lines = [
            f"q{n}\td{n}\t2\n" + "".join(f"q{n}\td{queries + 2 * n + k}\t{k}\n" for k in range(n % 3)) for n in numbers
        ]
        (folder / f"qrels/{split}.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(lines))
    return folder


def write_task_data(task, folder, count=60):
    """A file that the task trains on, and can be evaluated on."""
    match task:
        case "mlm":
            return write_text(folder / "corpus.txt", count)
        case "classify":
            return write_csv(folder / "classes.csv", labelled_rows(count))
        case "multilabel":
            rows = [{"text": text, "labels": labels} for text, labels in multilabel_rows(count)]
            return write_jsonl(folder / "lists.jsonl", rows)
        case "regress":
            rows = [(text, SCORES[label] + len(text) / 100) for text, label in labelled_rows(count)]
            return write_csv(folder / "scores.csv", rows, ("text", "score"))
        case "rerank":
            rows = [
                (query, text, int(text == answer))
                for query, answer, wrong in pair_rows(count // 2)
                for text in (answer, wrong)
            ]
            return write_csv(folder / "judged.csv", rows, ("query", "document", "label"))
        case "tag":
            return write_conll(folder / "tags.conll", tagged_rows(count))
    return write_csv(folder / "triplets.csv", pair_rows(count), ("anchor", "positive", "negative"))
