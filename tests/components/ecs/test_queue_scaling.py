"""The alarms and policies that reach AWS, judged by a model of AWS's documented rules for step scaling."""

import math
import operator
from itertools import accumulate, pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from rankyard.components.ecs.scaling import QueueScaling
from rankyard.components.ecs.scaling_settings import ScalingSettings
from tests.support.pulumi_mocks import deploy

BREACHES = {"LessThanThreshold": operator.lt, "GreaterThanOrEqualToThreshold": operator.ge}
METRICS = ("ApproximateNumberOfMessagesVisible", "ApproximateNumberOfMessagesNotVisible")


def scaling(steps, **more):
    return ScalingSettings(steps=[{"messages": messages, "tasks": tasks} for messages, tasks in steps], **more)


def deployed(chosen):
    return deploy(lambda: QueueScaling("s", chosen, cluster_name="c", service_name="web", queue_name="q").target.id)


def intervals(policy):
    """(lower, upper, tasks), after the checks that PutScalingPolicy makes."""
    configuration = policy["stepScalingPolicyConfiguration"]
    assert configuration["adjustmentType"] == "ExactCapacity"
    found = sorted(
        (
            float(step.get("metricIntervalLowerBound", -math.inf)),
            float(step.get("metricIntervalUpperBound", math.inf)),
            step["scalingAdjustment"],
        )
        for step in configuration["stepAdjustments"]
    )
    assert 1 <= len(found) <= 20
    assert all(lower < upper and (lower, upper) != (-math.inf, math.inf) for lower, upper, _ in found)
    assert all(below[1] == above[0] for below, above in pairwise(found)), "a gap or an overlap"
    assert found[0][0] == -math.inf or found[0][0] >= 0, "a negative lower bound needs an open bottom"
    assert found[-1][1] == math.inf or found[-1][1] <= 0, "a positive upper bound needs an open top"
    return found


def counts_set_by_aws(deployment, waiting, in_flight):
    reported, counts = dict(zip(METRICS, (waiting, in_flight), strict=True)), []
    for alarm in deployment.all("MetricAlarm"):
        queries = alarm["metricQueries"]
        values = {query["id"]: reported[query["metric"]["metricName"]] for query in queries if "metric" in query}
        [expression] = [query["expression"] for query in queries if query["returnData"]]
        value = sum(values[term] for term in expression.split(" + "))
        if BREACHES[alarm["comparisonOperator"]](value, alarm["threshold"]):
            [policy] = [p for p in deployment.all("Policy") if f"/{p.name}-" in alarm["alarmActions"][0]]
            offset = value - alarm["threshold"]
            # Above the threshold the lower bound is inclusive, and below it the upper.
            for lower, upper, tasks in intervals(policy):
                if lower <= offset < upper if offset >= 0 else lower < offset <= upper:
                    counts.append(tasks)
    return counts


@st.composite
def tables(draw):
    rises = draw(st.lists(st.tuples(st.integers(1, 10_000), st.integers(1, 20)), min_size=1, max_size=20))
    fewest = draw(st.integers(0, 3))
    messages = accumulate([0, 1 if fewest == 0 else rises[0][0], *(rise for rise, _ in rises[1:])])
    return draw(st.permutations(list(zip(messages, accumulate([fewest, *(more for _, more in rises)]), strict=True))))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(tables(), st.integers(0, 100))
@example([(0, 1), (150, 2), (300, 3), (450, 4)], 10)
def test_every_count_of_messages_gets_exactly_its_step(steps, percent_in_flight):
    deployment = deployed(scaling(steps))
    for total in {10**9} | {max(start + shift, 0) for start, _ in steps for shift in (-1, 0, 1)}:
        in_flight = total * percent_in_flight // 100
        _, wanted = max(step for step in steps if step[0] <= total)
        assert counts_set_by_aws(deployment, total - in_flight, in_flight) == [wanted]
    target = deployment.one("Target")
    assert (target["minCapacity"], target["maxCapacity"]) == (min(steps)[1], max(steps)[1])


def test_the_cooldown_and_names_reach_aws():
    deployment = deployed(scaling([(0, 0), (1, 1)], cooldown="2m"))
    assert deployment.one("Target")["resourceId"] == "service/c/web"
    assert [policy["stepScalingPolicyConfiguration"]["cooldown"] for policy in deployment.all("Policy")] == [120, 120]
    assert deployment.one("MetricAlarm", "busy")["metricQueries"][0]["metric"]["dimensions"] == {"QueueName": "q"}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([(10, 1), (150, 2)], "no step covers fewer than 10"),
        ([(0, 1), (150, 2), (150, 3)], "two steps start at 150"),
        ([(0, 2), (150, 1)], "must add tasks"),
        ([(0, 0), (150, 1)], "149 messages would wait for ever"),
        ([(0, 1)], "at least 2"),
        ([(n, n + 1) for n in range(22)], "at most 21"),
    ],
)
def test_steps_that_cannot_work_are_refused(steps, message):
    with pytest.raises(ValidationError, match=message):
        scaling(steps)
