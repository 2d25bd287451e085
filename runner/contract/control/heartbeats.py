"""How each node of an elastic run shows the controller that it is alive. It also says what instance it got."""

from dataclasses import dataclass

from ..records import DamagedRecord, decode, dump
from ..run.layout import HEARTBEATS
from ..storage.stores import ReadOnlyStore, Store


@dataclass(frozen=True)
class Heartbeat:
    time: float
    instance_type: str | None = None

    def save(self, store: Store, job: int) -> None:
        store.write(f"{HEARTBEATS}/{job}.json", dump(self))


def read_heartbeat(store: ReadOnlyStore, job: int) -> Heartbeat | None:
    try:
        return decode(Heartbeat, store.read(f"{HEARTBEATS}/{job}.json"))
    except DamagedRecord:
        return None
