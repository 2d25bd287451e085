"""The figures that the trainer gives for each of its tasks."""

# Those that can choose the best step. The first is the task's main one.
TASK_METRICS = {
    "mlm": ("loss", "accuracy"),
    "classify": ("accuracy", "macro_f1", "loss"),
    "multilabel": ("micro_f1", "macro_f1", "loss"),
    "regress": ("spearman", "pearson", "mse", "loss"),
    "tag": ("f1", "precision", "recall", "accuracy", "loss"),
    "embed": ("spearman", "pearson", "accuracy", "recall", "recall_at_10", "loss"),  # As far as its data allows.
}
LOWER_IS_BETTER = ("loss", "mse")
