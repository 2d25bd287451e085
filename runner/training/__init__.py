"""The client's side of the built-in jobs. It needs no torch."""

from .jobs import evaluate_job, predict_job, prepare_job, train_job

__all__ = ["evaluate_job", "predict_job", "prepare_job", "train_job"]
