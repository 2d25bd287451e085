"""One file for each task, which has the task's name. The client reads this list, so it imports nothing."""

# What follows "AutoModelFor" in the name of each task's class in transformers. A bare encoder has no head.
HEADS = {
    "mlm": "MaskedLM",
    "classify": "SequenceClassification",
    "multilabel": "SequenceClassification",
    "regress": "SequenceClassification",
    "tag": "TokenClassification",
    "embed": "",
    "rerank": "SequenceClassification",
}
TASKS = tuple(HEADS)
