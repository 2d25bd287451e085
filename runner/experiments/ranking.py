"""What a sweep is ranked by. A built-in job's figures are known beforehand, so a wrong name costs nothing."""

from collections.abc import Sequence

from ..bert.settings import Settings
from ..bert_jobs.data_check import check_data
from ..bert_jobs.models import resolve_model
from ..contract.metrics.score import Ranking
from ..contract.metrics.tasks import TASK_METRICS
from ..contract.metrics.trainer_state import grouped_name
from ..errors import RankyardError, did_you_mean
from ..jobs.job import BuiltInJob, Job
from ..target import Target

_OF_ANY_TRAINING = ("loss", "last_loss", "tokens_per_second")
_DEPEND_ON_DATA = ("classify", "multilabel", "embed", "rerank")  # For their main figure.
_UNRANKED = "With no --rank-by there is no winner, and the sweep succeeds only if every trial does."


def ranking_for(jobs: Sequence[Job], asked: Ranking | None, target: Target) -> tuple[Ranking | None, list[str]]:
    """With any notices."""
    job = jobs[0]
    if not isinstance(job, BuiltInJob):
        return asked, [] if asked else [_UNRANKED]
    action, settings = job.command[3], Settings.parse(job.command[4:])
    is_evaluated = action == "evaluate" or "eval_data" in job.inputs or settings.eval_split
    evaluated = TASK_METRICS.get(settings.task, ()) if is_evaluated else ()
    if asked is None:
        name = settings.best or next(iter(evaluated), None)
        if evaluated and not settings.best and settings.task in _DEPEND_ON_DATA:
            name = _main_figure(job, settings, target) or (None if settings.task in ("embed", "rerank") else name)
        if not name:
            return None, [_UNRANKED]
        return Ranking.usual(name), [f"It is ranked by {name}, the figure that picks the best step. See --rank-by."]
    known = [*evaluated, *(_OF_ANY_TRAINING if action == "train" else ())]
    if (name := grouped_name(asked.metric).removeprefix("eval/")) not in known:
        if name in TASK_METRICS.get(settings.task, ()):
            raise RankyardError(f"--rank-by {asked} needs something to evaluate. Add --eval-data, or --eval-split 0.1.")
        raise RankyardError(f"--rank-by is {asked}, but these trials have no {name}. {did_you_mean(name, set(known))}")
    if name in evaluated and asked.direction != (usual := Ranking.usual(name)).direction:
        return asked, [f"warning: --rank-by {asked} picks the worst trial. The best has {usual}."]
    return asked, []


def _main_figure(job: BuiltInJob, settings: Settings, target: Target) -> str | None:
    """None if the data is too large to fetch, or if the model has yet to be made."""
    read = job.data_read
    if not read and not job.awaits and not job.uploaded:
        places = {name: job.inputs[name] for name in job.prepared}
        model = resolve_model(job.inputs["model"], target, weights=False)
        read = check_data(job.command[3], places, settings, model.read, fetch_with=target)
    return next((account["metric"] for account in read.values() if account["metric"]), None)
