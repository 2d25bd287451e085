"""What a sweep is ranked by. A built-in job's figures are known beforehand, so a wrong name costs nothing."""

from collections.abc import Sequence

from ..bert.input_names import role_of
from ..bert.settings import Settings
from ..bert_jobs.data_check import check_data
from ..bert_jobs.models import resolve_model
from ..contract.metrics.score import Ranking
from ..contract.metrics.tasks import TASK_METRICS, metrics_for
from ..contract.metrics.trainer_state import grouped_name
from ..errors import RankyardError, did_you_mean
from ..jobs.job import BuiltInJob, Job
from ..target import Target

_OF_ANY_TRAINING = ("loss", "last_loss", "tokens_per_second")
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
        if "macro_f1" in evaluated and not settings.best:
            evaluated = metrics_for(settings.task, _label_counts(job, settings, target))
        # Which figures an embedding model gets depends on its data.
        if not (name := settings.best or (evaluated[0] if evaluated and settings.task != "embed" else None)):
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


def _label_counts(job: BuiltInJob, settings: Settings, target: Target) -> list[int]:
    """Those of --data. There are none if it is too large to fetch, or if the model has yet to be made."""
    read = job.data_read
    if not read and not job.awaits and not job.uploaded:
        places = {name: place for name, place in job.inputs.items() if role_of(name) == "data"}
        model = resolve_model(job.inputs["model"], target, weights=False)
        read = check_data(job.command[3], places, settings, model.read, fetch_with=target)
    return list(read.get("data", {}).get("labels", {}).values())
