"""Multi-node jobs on AWS Batch."""

from .submit import plan, submit

__all__ = ["plan", "submit"]
