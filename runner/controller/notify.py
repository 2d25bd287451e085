"""Tells a topic or a webhook how a run or a sweep ended. Only a sender that dies in the act can repeat a message."""

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..contract.control.ledger import Outcome
from ..contract.control.notifications import Deliveries, Delivery
from ..contract.control.sweeps import SweepRecord, show_values
from ..contract.metrics.score import Metric
from ..contract.run.attempts import last_warnings
from ..contract.run.failures import RunState
from ..contract.storage.stores import Store
from .job_states import CLAIM_SECONDS

_MOST_TRIES = 5
_WEBHOOK_SECONDS = 10
_NOT_TAKEN = (429, 503)  # After any other error of its own, a server may have acted all the same.
_LONGEST_CAUSE = 2000


class NotDelivered(Exception):
    """`may_repeat` if the message certainly did not arrive, and might next time."""

    def __init__(self, why: str, *, may_repeat: bool) -> None:
        super().__init__(why)
        self.may_repeat = may_repeat


@dataclass(frozen=True)
class Notification:
    id: str
    kind: str  # run or sweep.
    state: RunState
    cause: str
    metric: Metric | None
    cost: float | None
    location: str
    winner: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_run(
        cls, run_id: str, store: Store, outcome: Outcome, metric: Metric | None, cost: float | None
    ) -> "Notification":
        return cls(
            run_id, "run", outcome.state, _cause(outcome), metric, cost, store.address, None, last_warnings(store)
        )

    @classmethod
    def of_sweep(cls, sweep: SweepRecord, store: Store) -> "Notification":
        assert sweep.outcome
        costs = [trial.cost for trial in sweep.trials if trial.cost is not None]
        best = sweep.trial(sweep.winner) if sweep.winner else None
        return cls(
            id=sweep.id,
            kind="sweep",
            state=sweep.outcome.state,
            cause=_cause(sweep.outcome),
            metric=best.metric if best else None,
            cost=sum(costs) if costs else None,
            location=store.address,
            winner={"id": best.id, "values": best.values} if best else None,
            warnings=sweep.warnings,
        )

    @property
    def headline(self) -> str:
        return (
            f"{self.kind.capitalize()} {self.id} {'was cancelled' if self.state == RunState.CANCELLED else self.state}."
        )

    @property
    def text(self) -> str:
        lines = [f"{self.headline} {self.cause}".strip()]
        if self.winner:
            lines.append(f"Winner: {self.winner['id']}, with {show_values(self.winner['values'])}")
        if self.metric:
            lines.append(f"Metric: {self.metric}")
        if self.cost is not None:
            lines.append(f"Estimated cost: ${self.cost:,.2f}")
        return "\n".join([*lines, *(f"warning: {each}" for each in self.warnings), f"Files: {self.location}"])


def _cause(outcome: Outcome) -> str:
    return outcome.failure.message[:_LONGEST_CAUSE] if outcome.failure else ""


def deliver(
    store: Store,
    recipients: Sequence[str],
    send: Callable[[str], None],
    *,
    pause: float,
    clock: Callable[[], float] = time.time,
) -> bool:
    """Send each message that is due, and say whether none is left. `pause` is the time between two tries."""
    claimed: list[str] = []

    def claim(deliveries: Deliveries) -> None:
        claimed.clear()
        for name in recipients:
            delivery = deliveries.to.setdefault(name, Delivery())
            if not delivery.is_over and clock() >= delivery.not_before:
                delivery.tries, delivery.not_before = delivery.tries + 1, clock() + CLAIM_SECONDS
                claimed.append(name)

    def send_and_note(name: str, tries: int) -> Deliveries:
        try:
            send(name)
            result = Delivery(tries, is_over=True)
        except NotDelivered as error:
            result = Delivery(tries, clock() + pause, not error.may_repeat or tries >= _MOST_TRIES, str(error))
        return Deliveries.update(store, lambda deliveries: deliveries.to.update({name: result}))

    if not recipients:
        return True
    deliveries = Deliveries.update(store, claim, Deliveries())
    for name in claimed:
        deliveries = send_and_note(name, deliveries.to[name].tries)
    return all(deliveries.to[name].is_over for name in recipients)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET, whose success would mean nothing."""

    def redirect_request(self, *_: object) -> None:
        return None


def post(address: str, notification: Notification) -> None:
    """The address is a secret, so no error repeats any of it."""
    # Slack reads these three as markup, with which a program's error could call up a whole channel.
    text = notification.text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps({"text": text} | asdict(notification)).encode()
    try:
        if not address.strip().startswith(("https://", "http://")):
            raise ValueError
        request = urllib.request.Request(address.strip(), body, {"Content-Type": "application/json"})
        request.add_header("User-Agent", "rankyard")
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_WEBHOOK_SECONDS).close()
    except urllib.error.HTTPError as error:
        raise NotDelivered(f"The webhook answered {error.code}.", may_repeat=error.code in _NOT_TAKEN) from None
    except urllib.error.URLError as error:  # urllib wraps only what goes wrong before the request is out.
        why = type(error.reason).__name__
        raise NotDelivered(f"The webhook could not be reached ({why}).", may_repeat=True) from None
    except (ValueError, http.client.InvalidURL):
        raise NotDelivered("The webhook's address is not an https:// URL.", may_repeat=False) from None
    except (OSError, http.client.HTTPException):
        raise NotDelivered("The webhook did not answer, so it may or may not have arrived.", may_repeat=False) from None
