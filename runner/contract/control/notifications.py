"""Who has been told how a run or a sweep ended. Each message is claimed here before it is sent."""

from dataclasses import dataclass, field

from ..records import SharedRecord
from ..run.layout import DELIVERIES

TOPIC, WEBHOOK = "topic", "webhook"  # The words that `notify` takes, besides a secret's name.
WEBHOOK_VARIABLE = "RANKYARD_WEBHOOK"  # Holds the address for a run on this machine.


@dataclass
class Delivery:
    tries: int = 0
    not_before: float = 0  # Until then, someone is sending it, or it waits to be tried again.
    is_over: bool = False
    error: str = ""


@dataclass
class Deliveries(SharedRecord):
    NAME = DELIVERIES

    to: dict[str, Delivery] = field(default_factory=dict)  # By the topic's ARN or the secret's name.
    format: int = 1

    @property
    def warnings(self) -> list[str]:
        return [
            f"The notification to {name} failed{'' if each.is_over else ', and is to be tried again'}: {each.error}"
            for name, each in self.to.items()
            if each.error
        ]


def webhook_prefix(secrets_prefix: str) -> str:
    """How the names of webhooks' secrets start. The controller may read no others."""
    return secrets_prefix.lstrip("/") + WEBHOOK
