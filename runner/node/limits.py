"""What is left of a run's time and money for one attempt, by the nodes' own count."""

from typing import NamedTuple

from ..contract.attempts import Attempt
from ..contract.failures import Failure, out_of_money, out_of_time
from ..contract.spec import Spec
from ..contract.timeouts import OVERRUN_SECONDS, RECORD_SECONDS, SAVING_SECONDS

_LEAVING_SECONDS = 30  # Kept back from the overrun, to say what could not be stored and to exit.
LAST_UPLOAD_SECONDS = OVERRUN_SECONDS - _LEAVING_SECONDS


class Limit(NamedTuple):
    seconds: float  # Until the ranks are stopped.
    failure: Failure  # How the attempt then fails.
    upload_seconds: float  # Until the last upload is given up, however the ranks ended.


def remaining(spec: Spec, earlier: list[Attempt]) -> Limit | None:
    """The nearer of the run's limits on time and cost, after the earlier attempts."""
    # A lost main node ran on after its last record.
    used = sum(attempt.seconds + (0 if attempt.ended else RECORD_SECONDS) for attempt in earlier)
    total = min((seconds for seconds in (spec.timeout, spec.paid_seconds) if seconds), default=0)
    upload_seconds = total - used + LAST_UPLOAD_SECONDS
    limits = []
    if spec.timeout:
        limits.append(Limit(spec.timeout - used, out_of_time(spec.timeout), upload_seconds))
    if spec.paid_seconds:
        saving = min(SAVING_SECONDS, spec.paid_seconds / 2)
        limits.append(Limit(spec.paid_seconds - saving - used, out_of_money(), upload_seconds))
    return min(limits, key=lambda limit: limit.seconds, default=None)
