"""Each task as the examples of transformers and sentence-transformers set it up. Nothing here is rankyard's.

Scoring libraries are imported late, so that they add nothing to the peer's time and memory.
"""

import csv
import re
from pathlib import Path
from typing import Any

import torch
import transformers

Rows = list[dict[str, Any]]


class PeerTask:
    """A model, its rows and its collator. Rows are tokenised before training is timed, as rankyard's are."""

    def __init__(self, model: str, data: Path, length: int) -> None:
        self.tokenizer, self.length = transformers.AutoTokenizer.from_pretrained(model), length
        self.collator: Any = transformers.DataCollatorWithPadding(self.tokenizer)
        self.model = self.open_model(model, data)

    def open_model(self, model: str, data: Path) -> Any:
        raise NotImplementedError

    def rows(self, path: Path) -> Rows:
        raise NotImplementedError

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        """The figures on a test file, under rankyard's names."""
        raise NotImplementedError

    def collate(self, batch: Rows) -> Any:
        return self.collator(batch)

    def save(self, trainer: transformers.Trainer) -> None:
        trainer.save_model()

    def token_ids(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, truncation=True, max_length=self.length)["input_ids"]

    def labelled(self, texts: list[str], labels: list[Any]) -> Rows:
        return [{"input_ids": ids, "label": label} for ids, label in zip(self.token_ids(texts), labels, strict=True)]


class MaskedLMPeer(PeerTask):
    def open_model(self, model: str, data: Path) -> Any:
        self.collator = transformers.DataCollatorForLanguageModeling(self.tokenizer)
        # Some models are stored in bf16, in which a CPU would then train them.
        return transformers.AutoModelForMaskedLM.from_pretrained(model, dtype=torch.float32)

    def rows(self, path: Path) -> Rows:
        """Full rows with no padding, which is Trainer's quickest way as well as ours."""
        lines = [line for line in path.read_text().splitlines() if line.strip()]
        start, end = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        stream = []
        for ids in self.tokenizer(lines, add_special_tokens=False)["input_ids"]:
            stream += [*ids, end]
        firsts = range(0, len(stream) - self.length, self.length - 2)
        rows = (torch.tensor([start, *stream[first : first + self.length - 2], end]) for first in firsts)
        return [{"input_ids": ids, "special_tokens_mask": (ids == start) | (ids == end)} for ids in rows]

    def collate(self, batch: Rows) -> Any:
        inputs = self.collator(batch)
        inputs.pop("attention_mask", None)  # No row has padding, and without a mask Trainer gets its fastest attention.
        return inputs


class ClassifyPeer(PeerTask):
    def open_model(self, model: str, data: Path) -> Any:
        self.labels = sorted(set(_column(data, "category")))
        return transformers.AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=len(self.labels), dtype=torch.float32
        )

    def rows(self, path: Path) -> Rows:
        return self.labelled(_column(path, "text"), [self.labels.index(name) for name in _column(path, "category")])

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        logits, truth, _ = trainer.predict(self.rows(path))
        return {"accuracy": float((logits.argmax(1) == truth).mean())}


class MultilabelPeer(PeerTask):
    def open_model(self, model: str, data: Path) -> Any:
        self.labels = sorted({label for _, labels in self._read(data) for label in labels})
        return transformers.AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=len(self.labels), problem_type="multi_label_classification"
        )

    def _read(self, path: Path) -> list[tuple[str, list[str]]]:
        with path.open(newline="", encoding="utf-8") as file:
            return [(row[0], row[1].split(",")) for row in csv.reader(file, delimiter="\t")]

    def rows(self, path: Path) -> Rows:
        table = self._read(path)
        targets = [[float(label in labels) for label in self.labels] for _, labels in table]
        return self.labelled([text for text, _ in table], targets)

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        from sklearn.metrics import f1_score

        logits, truth, _ = trainer.predict(self.rows(path))
        return {f"{mean}_f1": f1_score(truth, logits >= 0, average=mean) for mean in ("micro", "macro")}


class RegressPeer(PeerTask):
    def open_model(self, model: str, data: Path) -> Any:
        return transformers.AutoModelForSequenceClassification.from_pretrained(model, num_labels=1)

    def rows(self, path: Path) -> Rows:
        return self.labelled(_column(path, "text"), [float(score) for score in _column(path, "valence")])

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr

        logits, truth, _ = trainer.predict(self.rows(path))
        scores = logits.ravel()
        return {"pearson": float(pearsonr(truth, scores)[0]), "spearman": float(spearmanr(truth, scores)[0])}


class TagPeer(PeerTask):
    _IGNORED = -100

    def open_model(self, model: str, data: Path) -> Any:
        self.labels = sorted({tag for sentence in self._read(data) for _, tag in sentence})
        self.collator = transformers.DataCollatorForTokenClassification(self.tokenizer)
        return transformers.AutoModelForTokenClassification.from_pretrained(model, num_labels=len(self.labels))

    def _read(self, path: Path) -> list[list[list[str]]]:
        sentences = re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip())
        return [[line.split("\t") for line in sentence.split("\n")] for sentence in sentences]

    def rows(self, path: Path) -> Rows:
        """A word's tag goes to its first token."""
        rows = []
        for sentence in self._read(path):
            words, tags = zip(*sentence, strict=True)
            encoded = self.tokenizer(list(words), is_split_into_words=True, truncation=True, max_length=self.length)
            labels, previous = [], None
            for word in encoded.word_ids():
                labels.append(self._IGNORED if word in (None, previous) else self.labels.index(tags[word]))
                previous = word
            rows.append({"input_ids": encoded["input_ids"], "labels": labels})
        return rows

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        from seqeval.metrics import f1_score

        logits, truth, _ = trainer.predict(self.rows(path))

        def tags(ids: Any) -> list[list[str]]:
            rows = zip(ids, truth != self._IGNORED, strict=True)
            return [[self.labels[n] for n in row[is_word]] for row, is_word in rows]

        return {"f1": float(f1_score(tags(truth), tags(logits.argmax(2))))}


class PairLoss(torch.nn.Module):
    """sentence-transformers' loss, called as its own trainer calls it."""

    def __init__(self, loss: torch.nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, anchor_ids: Any, anchor_attention_mask: Any, pair_ids: Any, pair_attention_mask: Any) -> Any:
        anchors = {"input_ids": anchor_ids, "attention_mask": anchor_attention_mask}
        pairs = {"input_ids": pair_ids, "attention_mask": pair_attention_mask}
        return {"loss": self.loss([anchors, pairs], None)}


class EmbedPeer(PeerTask):
    """sentence-transformers' own trainer is this Trainer too, but it tokenises inside the loop that is timed."""

    def open_model(self, model: str, data: Path) -> Any:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

        self.encoder = SentenceTransformer(model)  # A plain BERT gets mean pooling.
        self.encoder.max_seq_length = self.length
        return PairLoss(MultipleNegativesRankingLoss(self.encoder))

    def rows(self, path: Path) -> Rows:
        anchors, pairs = (self.token_ids(_column(path, name)) for name in ("anchor", "positive"))
        return [{"anchor": anchor, "pair": pair} for anchor, pair in zip(anchors, pairs, strict=True)]

    def collate(self, batch: Rows) -> Any:
        inputs = {}
        for column in ("anchor", "pair"):
            padded = self.collator([{"input_ids": row[column]} for row in batch])
            inputs |= {f"{column}_ids": padded["input_ids"], f"{column}_attention_mask": padded["attention_mask"]}
        return inputs

    def metrics(self, trainer: transformers.Trainer, path: Path) -> dict[str, float]:
        """How often a row's nearest other row has its class."""
        vectors = self.encoder.encode(_column(path, "text"), convert_to_tensor=True, normalize_embeddings=True)
        nearest = (vectors @ vectors.T).fill_diagonal_(-torch.inf).argmax(1).tolist()
        classes = _column(path, "category")
        return {"accuracy": sum(classes[row] == classes[other] for row, other in enumerate(nearest)) / len(classes)}


class JudgedPairLoss(torch.nn.Module):
    def __init__(self, loss: torch.nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, queries: list[str], documents: list[str], labels: Any) -> Any:
        return {"loss": self.loss([queries, documents], labels)}


class RerankPeer(PeerTask):
    def open_model(self, model: str, data: Path) -> Any:
        from sentence_transformers import CrossEncoder
        from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss

        self.encoder = CrossEncoder(model, max_length=self.length)
        return JudgedPairLoss(BinaryCrossEntropyLoss(self.encoder))

    def rows(self, path: Path) -> Rows:
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def collate(self, batch: Rows) -> Any:
        texts = {"queries": [row["query"] for row in batch], "documents": [row["document"] for row in batch]}
        return texts | {"labels": torch.tensor([float(row["label"]) for row in batch])}

    def save(self, trainer: transformers.Trainer) -> None:
        self.encoder.save_pretrained(f"{trainer.args.output_dir}/model", create_model_card=False)


def _column(path: Path, name: str) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


PEERS: dict[str, type[PeerTask]] = {
    "mlm": MaskedLMPeer,
    "classify": ClassifyPeer,
    "multilabel": MultilabelPeer,
    "regress": RegressPeer,
    "tag": TagPeer,
    "embed": EmbedPeer,
    "rerank": RerankPeer,
}
