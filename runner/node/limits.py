"""What is left of a run's time and money for one attempt."""

from typing import NamedTuple

from ..contract.attempts import Attempt
from ..contract.failures import Failure
from ..contract.spec import OVERRUN_SECONDS, Spec

RECORD_SECONDS = 10  # How often the main node renews its attempt's record.
_SAVING_SECONDS = 30  # Kept back from the cost limit, for the last checkpoint and its upload.
_LEAVING_SECONDS = 30  # Kept back from the overrun, to say what could not be stored and to exit.


class Limit(NamedTuple):
    seconds: float  # Until the ranks are stopped.
    failure: Failure  # How the attempt then fails.
    upload_seconds: float  # Until the last upload is given up, however the ranks ended.


def remaining(spec: Spec, earlier: list[Attempt]) -> Limit | None:
    """The nearer of the run's limits on time and cost, after the earlier attempts."""
    # A lost main node ran on after its last record.
    used = sum(attempt.seconds + (0 if attempt.ended else RECORD_SECONDS) for attempt in earlier)
    total = min((seconds for seconds in (spec.timeout, spec.paid_seconds) if seconds), default=0)
    upload_seconds = total - used + OVERRUN_SECONDS - _LEAVING_SECONDS
    limits = []
    if spec.timeout:
        message = f"The run reached its timeout of {spec.timeout} s. Continue it with --resume, or raise timeout."
        limits.append(Limit(spec.timeout - used, Failure("timeout", message), upload_seconds))
    if spec.paid_seconds:
        message = "The run reached its cost limit. Continue it with --resume and another --max-cost."
        saving = min(_SAVING_SECONDS, spec.paid_seconds / 2)
        limits.append(Limit(spec.paid_seconds - saving - used, Failure("cost", message), upload_seconds))
    return min(limits, key=lambda limit: limit.seconds, default=None)
