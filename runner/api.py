"""The public Python API for running jobs. Whatever is not named here, or in `stack`, is private.

run = submit(Job(command=["python3", "p.py"], source=Path("."), nodes=2), Target(stack="dev"))
status = run.wait(on_line=print)
"""

from .errors import RankyardError
from .job import Job, Resources
from .jobfile import load_job
from .launch import plan, submit
from .node.attempts import Attempt
from .node.failures import Failure
from .outputs import StackOutputs
from .plan import Plan
from .run import Run, StillWaiting
from .runs import list_runs, open_run
from .status import LogLine, Status
from .target import Target
from .training.jobs import evaluate_job, predict_job, prepare_job, train_job

__all__ = [
    "Attempt",
    "Failure",
    "Job",
    "LogLine",
    "Plan",
    "RankyardError",
    "Resources",
    "Run",
    "StackOutputs",
    "Status",
    "StillWaiting",
    "Target",
    "evaluate_job",
    "list_runs",
    "load_job",
    "open_run",
    "plan",
    "predict_job",
    "prepare_job",
    "submit",
    "train_job",
]
