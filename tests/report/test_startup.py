"""The time before the first step: what is known is split, and the rest is said."""

from dataclasses import replace

import pytest

from rankyard.runner.contract.control.ledger import JobEntry, Ledger
from rankyard.runner.contract.run.attempts import Attempt
from rankyard.runner.contract.run.record import BatchRecord, RunRecord
from rankyard.runner.report.startup import PARTS, read_startup
from tests.support.account import example_outputs

HERE = RunRecord(id="a", job={}, backend="local", submitter="someone", created=1000, nodes=2, ranks_per_node=1)
BATCH = BatchRecord(log_group="logs", pool=example_outputs().pools["gpu"].model_dump())
ON_BATCH = replace(HERE, backend="batch", stack="dev", batch=BATCH)
ATTEMPT = Attempt(1, started=1900, updated=3000, launched=2000, ended=3000, booted=1600, joined=1960)
LEDGER = Ledger(1, [], [JobEntry(1, 0, "gpu", 2, first_attempt=1, claimed=1000, placed=1700)])


def split(record=ON_BATCH, ledger=LEDGER, times=(2015, 2016), **changes):
    found = read_startup(record, [replace(ATTEMPT, **changes)], ledger, times).as_json()
    return [found[part] for part in PARTS], found


@pytest.mark.parametrize(
    ("booted", "queue", "said"),
    [(1600, 600, "started for it"), (1100, 700, "there already"), (50, 700, "there already")],
)
def test_boot_counts_only_for_an_instance_that_is_new(booted, queue, said):
    parts, found = split(booted=booted)
    assert parts == [queue, 960 - queue, 40, 15] and found["total"] == 1015 and said in found["notes"][0]


@pytest.mark.parametrize(
    ("given", "parts", "together", "said"),
    [
        ({"ledger": None}, [None, None, 40, 15], 960, "cannot be told from boot"),
        ({"booted": None, "joined": None}, [None, None, None, 15], 1000, "earlier release"),
        ({"record": replace(ON_BATCH, min_nodes=1)}, [None, None, None, 15], 1000, "elastic"),
        ({"times": [3.5, 500, 4000]}, [600, 360, 40, None], None, 'has a "time" within attempt 1'),
        ({"launched": None}, [600, 360, None, None], None, "has not started its ranks"),
    ],
)
def test_a_part_that_is_not_known_has_no_figure(given, parts, together, said):
    found_parts, found = split(**given)
    assert found_parts == parts and said in " ".join(found["notes"])
    assert [each["seconds"] for each in found["together"]] == ([together] if together else [])
    assert found["total"] == (1015 if together else None)


def test_a_resumed_run_counts_its_own_attempt_and_steps():
    earlier = Attempt(1, started=100, updated=900, launched=110, ended=900, joined=105)
    record = replace(HERE, first_attempt=2)
    found = read_startup(record, [earlier, replace(ATTEMPT, attempt=2)], None, [120, 2020]).as_json()
    assert [found[part] for part in PARTS] == [900, 60, 40, 20]


def test_clocks_that_disagree_give_no_negative_time():
    assert split(replace(HERE, created=1970))[0] == [0, 0, 30, 15]
