"""What the stack's controller does once a run or a sweep has its outcome."""

import contextlib
import functools
import time
from typing import Any

from botocore import exceptions

from ..contract.control.ledger import Ledger
from ..contract.control.plan import ControlPlan
from ..contract.control.run_index import RunIndex, RunSummary
from ..contract.control.sweeps import SweepRecord
from ..contract.job.secrets import fetch_secret
from ..contract.metrics.score import read_metric
from ..contract.run.attempts import last_warnings
from ..contract.run.layout import RECORD_NAME
from ..contract.run.record import RunRecord
from ..contract.storage.stores import S3Store
from ..errors import RankyardError
from .clients import client_without_retries
from .notify import NotDelivered, Notification, deliver, post
from .reconcile import complete_attempts

_PAUSE_SECONDS = 30
_LONGEST_SUBJECT = 99


def conclude_run(plan: ControlPlan, store: S3Store, ledger: Ledger) -> bool:
    """Whether nothing is left to do. Doing any of it twice does no harm."""
    assert ledger.outcome
    complete_attempts(store, ledger)
    cost, metric = ledger.cost(time.time()), None
    with contextlib.suppress(RankyardError):  # The record is damaged. A client that lists the run then says so.
        record = RunRecord.from_json(store.read(RECORD_NAME), store.address)
        metric = read_metric(store, record.ranked_by)
        summary = RunSummary.of(record, ledger.outcome.state, ledger.pool, cost, metric, len(last_warnings(store)))
        RunIndex.note(S3Store(f"s3://{store.bucket}", store.client), [summary])
    return _notify(store, plan.notify, Notification.of_run(plan.run_id, store, ledger.outcome, metric, cost))


def conclude_sweep(sweep: SweepRecord, store: S3Store) -> bool:
    return _notify(store, sweep.notify, Notification.of_sweep(sweep, store))


def _notify(store: S3Store, recipients: list[str], notification: Notification) -> bool:
    return deliver(store, recipients, functools.partial(_send, notification), pause=_PAUSE_SECONDS)


def _send(notification: Notification, recipient: str) -> None:
    if recipient.startswith("arn:") and recipient.split(":")[2] == "sns":
        _publish(client_without_retries("sns", recipient.split(":")[3]), recipient, notification)
        return
    try:
        address = fetch_secret("notify", recipient)
    except (RankyardError, exceptions.BotoCoreError) as error:
        raise NotDelivered(str(error), may_repeat=True) from None
    post(address, notification)


def _publish(sns: Any, topic: str, notification: Notification) -> None:
    try:
        sns.publish(TopicArn=topic, Subject=notification.headline[:_LONGEST_SUBJECT], Message=notification.text)
    except exceptions.ClientError as error:
        raise NotDelivered(str(error), may_repeat="Throttl" in error.response["Error"]["Code"]) from None
    except exceptions.BotoCoreError as error:
        raise NotDelivered(str(error), may_repeat=isinstance(error, exceptions.ConnectionError)) from None
