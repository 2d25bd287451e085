"""The sweep's decisions, on seeded schedules in which passes race, die and come late."""

import contextlib
from collections import Counter
from types import SimpleNamespace

import pytest

from rankyard.runner.contract import records
from rankyard.runner.contract.control.dependencies import Dependencies
from rankyard.runner.contract.control.ledger import Outcome
from rankyard.runner.contract.control.sweeps import SweepRecord, TrialEntry
from rankyard.runner.contract.metrics.score import Metric, Ranking
from rankyard.runner.contract.records import dump
from rankyard.runner.contract.run.failures import Failure
from rankyard.runner.controller import sweeps
from rankyard.runner.controller.sweeps import TrialReport, reconcile_sweep
from tests.controller.world import Crash, MemoryStore, World

START_COST, COST_A_TICK = 2, 1


@pytest.fixture(autouse=True)
def no_pauses_or_threads(monkeypatch):
    monkeypatch.setattr(records, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(sweeps, "in_parallel", lambda work, items: list(map(work, items)))


class Schedule:
    """Its trials follow the record as real ones do. The first to run for two ticks prepares the data."""

    def __init__(self, seed):
        self.world = World(seed)
        choose = self.world.random.choice
        self.store, self.ticks, self.outcomes = MemoryStore(self.world), Counter(), {}
        self.first_ends, self.first_outcome = choose([0, 0, 5]), Outcome(1, choose([None] * 9 + [Failure("x", "No.")]))
        self.tick, self.has_data = 0, False
        trials = [TrialEntry(f"t{n}", {}, START_COST, ["data"]) for n in range(choose([1, 3, 8]))]
        self.lengths = {trial.id: choose([1, 3, 9]) for trial in trials}
        self.values = {trial.id: choose([None, *range(20)]) for trial in trials}
        ranking = choose([None, Ranking("m", "max"), Ranking("m", "min")])
        limits = {"at_once": choose([1, 2, 4]), "max_cost": choose([None, 12, 30]), "rank_by": ranking}
        sweep = SweepRecord("s", "batch", "me", 0, trials, after={"first": "first"}, is_submitted=True, **limits)
        self.store.write(SweepRecord.NAME, dump(sweep))

    def report(self, sweep, trial, now):
        cost = self.ticks[trial.id] * COST_A_TICK
        if trial.id not in self.outcomes:
            return TrialReport(cost=cost + COST_A_TICK)
        return TrialReport(self.outcomes[trial.id], cost, Metric("m", self.values[trial.id]))

    def outcome_of(self, folder):
        return self.first_outcome if self.tick >= self.first_ends else None

    def is_prepared(self, folder):
        return self.has_data

    def reconcile(self):
        reconcile_sweep(self.store, self, 0)

    def run_trials(self, sweep):
        running = []
        for run_id in [trial.id for trial in sweep.trials if trial.id not in self.outcomes]:
            if (others := Dependencies.on_sweep(sweep, run_id)).ending:
                self.outcomes[run_id] = Outcome(1, others.ending)
            elif not others.waits_for:
                running.append(run_id)
        assert len(running) <= (sweep.at_once if self.has_data else 1), "too many trials run"
        assert not running or self.outcome_of("first") == Outcome(1, None), "a trial starts before its others"
        if sweep.max_cost and running:
            shares = sum(sweep.trial(run_id).budget for run_id in running) + sum(t.cost or 0 for t in sweep.trials)
            assert shares <= sweep.max_cost + 1e-9, "with no controller, its trials would spend past its limit"
        for run_id in running:
            self.ticks[run_id] += 1
            self.has_data |= self.ticks[run_id] >= 2
            if self.world.chance(0.05):
                self.outcomes[run_id] = Outcome(1, Failure("program", "It raised."))
            elif self.ticks[run_id] >= self.lengths[run_id]:
                self.outcomes[run_id] = Outcome(1, None)

    def play(self):
        self.world.others = [self.reconcile]
        for self.tick in range(200):
            self.world.may_crash = True
            with contextlib.suppress(Crash):
                self.reconcile()
            self.world.may_crash = False
            self.reconcile()
            if self.world.chance(0.005):
                SweepRecord.update(self.store, lambda sweep: sweep.end(Failure("cancelled", "By someone.")))
            if (sweep := SweepRecord.require(self.store)).outcome:
                return sweep
            self.run_trials(sweep)
        raise AssertionError("the sweep has no end")


def play(count):
    seen = Counter()
    for seed in range(count):
        sweep = (schedule := Schedule(seed)).play()
        failure, outcomes = sweep.outcome.failure, schedule.outcomes
        assert sum(schedule.ticks.values()) * COST_A_TICK <= (sweep.max_cost or 999), "it spent past its limit"
        assert set(schedule.ticks) <= set(outcomes), "it ended while a trial ran"
        assert sweep.ending or len(outcomes) == len(sweep.trials), "a failed trial ended the rest"
        values = [schedule.values[run_id] for run_id, outcome in outcomes.items() if not outcome.failure]
        if sweep.winner:
            best = {"max": max, "min": min}[sweep.rank_by.direction](each for each in values if each is not None)
            assert schedule.values[sweep.winner] == best and not outcomes[sweep.winner].failure and not failure
            assert bool(sweep.warnings) == (len(values) < len(sweep.trials) or None in values or bool(sweep.ending))
        else:
            assert failure or (not sweep.rank_by and len(values) == len(sweep.trials))
        seen[failure.kind if failure else "winner" if sweep.winner else "success"] += 1
    return seen


@pytest.mark.parametrize("schedules", [100, pytest.param(600, marks=pytest.mark.slow)])
def test_no_schedule_breaks_a_rule(schedules):
    assert set(play(schedules)) == {"winner", "success", "trials", "metric", "cost", "cancelled", "after"}


def test_the_schedules_would_find_a_sweep_that_admits_too_freely(monkeypatch):
    monkeypatch.setattr(sweeps, "_admit", lambda sweep, _: [setattr(t, "is_admitted", True) for t in sweep.trials])
    with pytest.raises(AssertionError, match="too many trials run"):
        play(600)


def test_a_sweep_whose_client_died_while_submitting_starts_nothing_and_ends():
    schedule = Schedule(0)
    schedule.world.is_stormy, schedule.first_ends, schedule.first_outcome = False, 0, Outcome(1, None)
    SweepRecord.update(schedule.store, lambda sweep: setattr(sweep, "is_submitted", False))
    assert not reconcile_sweep(schedule.store, schedule, 3600).has_started
    assert "submission was interrupted" in reconcile_sweep(schedule.store, schedule, 86400).outcome.failure.message
