"""The public Python API for running jobs. Whatever is not named here, or in `stack`, is private.

run = submit(Job(command=["python3", "p.py"], source=Path("."), nodes=2), Target(stack="dev"))
status = run.wait(on_line=print)
"""

from .backends.plan import Plan
from .backends.shell import ShellResult
from .backends.status import LogLine, Status
from .bert_jobs.jobs import evaluate_job, mine_job, predict_job, prepare_job, train_job
from .contract.control.ledger import PoolVisit
from .contract.control.run_index import RunSummary
from .contract.metrics.score import Metric
from .contract.run.attempts import Attempt
from .contract.run.failures import Failure
from .contract.run.tracebacks import Traceback
from .contract.run.usage import GpuReading, Progress, Sample
from .errors import RankyardError
from .experiments.rerun import rerun_job
from .experiments.search import Range
from .experiments.settings import command_for
from .experiments.sweeping import SweepPlan, plan_sweep, submit_sweep
from .jobs.job import Job, Resources
from .jobs.jobfile import load_job
from .launch import plan, submit
from .outputs import StackOutputs
from .runs.deletion import Deletion, delete_run
from .runs.find import open_run, open_sweep
from .runs.run import Run
from .runs.submitted import StillWaiting
from .runs.survey import Survey, Total, list_runs, survey_runs
from .runs.sweep import Sweep, SweepStatus, TrialStatus
from .runs.usage import Usage
from .runs.waste import Waste
from .target import Target

__all__ = [
    "Attempt",
    "Deletion",
    "Failure",
    "GpuReading",
    "Job",
    "LogLine",
    "Metric",
    "Plan",
    "PoolVisit",
    "Progress",
    "Range",
    "RankyardError",
    "Resources",
    "Run",
    "RunSummary",
    "Sample",
    "ShellResult",
    "StackOutputs",
    "Status",
    "StillWaiting",
    "Survey",
    "Sweep",
    "SweepPlan",
    "SweepStatus",
    "Target",
    "Total",
    "Traceback",
    "TrialStatus",
    "Usage",
    "Waste",
    "command_for",
    "delete_run",
    "evaluate_job",
    "list_runs",
    "load_job",
    "mine_job",
    "open_run",
    "open_sweep",
    "plan",
    "plan_sweep",
    "predict_job",
    "prepare_job",
    "rerun_job",
    "submit",
    "submit_sweep",
    "survey_runs",
    "train_job",
]
