"""Seeded schedules of the controller and the membership record. In the soak lane, SCHEDULES=50000 tries more."""

import os
from collections import Counter
from types import SimpleNamespace

import pytest

from rankyard.runner.contract import records
from rankyard.runner.contract.control.ledger import Ledger
from rankyard.runner.contract.control.membership import Membership
from rankyard.runner.controller import job_states
from rankyard.runner.controller.scaler import Scaler
from tests.controller.simulation import Run
from tests.controller.world import MemoryStore


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(records, "time", SimpleNamespace(sleep=lambda _: None))


def play(seeds):
    seen = Counter()
    for seed in seeds:
        run = Run(seed)
        try:
            ledger = run.play()
        except AssertionError as error:
            error.add_note(f"The seed is {seed}.")
            raise
        seen[ledger.outcome.failure.kind if ledger.outcome.failure else "success"] += 1
        seen["fell back twice"] += len(ledger.path) == 3
        seen["a stale main node"] += run.stale_writes > 0
        seen["a lost race"] += run.lost_races > 0
        seen["waited for a block"] += run.plan.pools[0].opens_at > 0 and ledger.jobs[0].has_booted
        seen["a second send"] += any(entry.sends > 1 for entry in ledger.jobs)
        seen["a duplicate"] += len(run.batch.jobs) > len({job.name for job in run.batch.jobs.values()})
        seen["frozen"] += any(entry.dismissal and "froze" in entry.dismissal.message for entry in ledger.jobs)
    print(seen)
    return set(+seen)


def test_none_of_a_few_dozen_schedules_breaks_a_rule():
    assert {"success", "cost", "fell back twice", "frozen", "a lost race", "a second send"} <= play(range(40))


@pytest.mark.soak
def test_none_of_thousands_of_schedules_breaks_a_rule():
    outcomes = {"success", "cost", "timeout", "cancelled", "program", "capacity", "moved"}
    events = {"fell back twice", "frozen", "a stale main node", "a second send", "a duplicate", "a lost race"}
    assert outcomes | events | {"waited for a block"} <= play(range(int(os.environ.get("SCHEDULES", 3000))))


def no_conditional_writes(monkeypatch):
    def blind_write(store, name, content, version):
        store.world.between_calls()
        store.write(name, content)
        return True

    monkeypatch.setattr(MemoryStore, "write_if", blind_write)


def no_limits(monkeypatch):
    monkeypatch.setattr(Ledger, "limit_reached", lambda *_: None)
    monkeypatch.setattr(Scaler, "_affordable", lambda self: 99)


def replacing(owner, name, value):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, value)


# What is taken away, the rule that is then broken, and a seed that shows it. Once the world's draws have changed, the
# search goes on from that seed, and -rP prints the new one.
MUTANTS = {
    "manifests always count": (replacing(Membership, "counts", lambda *_: True), "an old main node's checkpoint", 70),
    "no fence": (replacing(Ledger, "is_replaced", lambda *_: False), "a job that was replaced saves", 143),
    "no heartbeats": (replacing(job_states, "_check_heartbeat", lambda *_: None), "the run has no end", 149),
    "no conditional writes": (no_conditional_writes, "the ledger forgets a job", 2),
    "no limits": (no_limits, "it spent past its limit", 94),
    "no wait for a block": (replacing(Scaler, "_opens_at", 0), "it left a block that had not begun", 0),
}


@pytest.mark.parametrize(("harm", "violation", "seed"), MUTANTS.values(), ids=MUTANTS)
def test_the_simulation_finds_each_safeguard_that_is_taken_away(harm, violation, seed, monkeypatch):
    harm(monkeypatch)
    with pytest.raises(AssertionError, match=f"^{violation}") as found:
        play(range(seed, seed + 2000))
    print(*found.value.__notes__)
