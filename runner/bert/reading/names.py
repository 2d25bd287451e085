"""The usual names of columns."""

import re

from ..settings import Settings

# The first of each list wins over the others; among the others, two at once are ambiguous.
TEXTS = ["text", "sentence", "content", "body", "review", "comment", "message", "utterance", "tweet", "document"]
LABELS = ["label", "labels", "category", "class", "target", "intent", "sentiment", "topic", "gold_label"]
LABEL_LISTS = ["labels", "label", "tags", "categories", "classes", "topics", "genres", "intents", "emotions", "cats"]
SCORES = ["score", "rating", "stars", "similarity", "similarity_score", "relatedness_score", "relevance"]
WORDS = ["tokens", "words", "token", "word"]
TAGS = ["ner_tags", "tags", "labels", "ner", "ner_labels", "ner_tag", "tag", "label"]
SPANS = ["spans", "entities", "label", "labels"]
NEGATIVES = ["negative", "neg", "hard_negative", "hard_neg", "negatives", "hard_negatives", "negative_1"]
NUMBERED_NEGATIVE = re.compile(r"(hard_)?neg(ative)?_?\d+")
PAIRS = [
    *((f"{stem}1", f"{stem}2") for stem in ("sentence", "sentence_", "text", "text_", "question")),
    *((f"{stem}_a", f"{stem}_b") for stem in ("sentence", "text")),
    ("text", "text_pair"),
    ("text", "pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
]
POSITIVE_PAIRS = [
    (first, second) for first in ("anchor", "query", "question", "text") for second in ("positive", "pos", "positives")
]
# The second of these may also be a label, as an answer of yes or no is.
LIKELY_PAIRS = [
    *(("query", second) for second in ("document", "doc", "passage", "answer", "response")),
    *(("question", second) for second in ("answer", "context", "document", "response")),
    ("prompt", "response"),
    ("prompt", "completion"),
    ("claim", "evidence"),
    ("sent1", "sent2"),
]
ROW_NUMBERS = ("", "id", "idx", "index", "unnamed:_0", "__index_level_0__")
ID = re.compile(r"(.*[_ -])?(?i:[qpu]?id|docid|idx|index|no\.?|nr|row|#)_?\d?|.*[a-z](Id|ID)")
# A number, a date, a time or a long id.
NO_TEXT = re.compile(r"[-+]?\d[\d.,:/ T-]*(Z|[-+]\d\d:?\d\d| ?[AP]M| UTC)?|[0-9a-fA-F-]{24,}")
JUDGEMENT = re.compile(r"-1|-?0([.,]\d+)?|[1-5]([.,]\d+)?")  # A 0 or 1, a cosine or a grade.
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def normalise_name(name: str) -> str:
    return "_".join(name[:1000].casefold().split())


def asked_names(settings: Settings) -> list[str]:
    """The columns that flags name, or that the model remembers."""
    asked = [settings.text_column, settings.pair_column, settings.label_column, settings.negative_column]
    asked += [*(settings.keep_columns or []), *(settings.model_layout or {}).get("columns", {}).values()]
    asked += (settings.negative_column or "").split(",")
    if settings.task == "multilabel":
        asked += (settings.label_column or "").split(",")
    return [name for name in asked if name and not name.isdecimal()]


def header_names(settings: Settings) -> set[str]:
    """The column names whose presence marks a row as the header."""
    usual = [*TEXTS, *LABELS, *LABEL_LISTS, *SCORES, *(name for pair in PAIRS for name in pair)]
    usual += {"tag": [*WORDS, *TAGS], "embed": NEGATIVES, "rerank": NEGATIVES}.get(settings.task, [])
    return {*usual, "tokens", "ner_tags", "anchor", "query", "prompt", *map(normalise_name, asked_names(settings))}
