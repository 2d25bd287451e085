"""Sets a service's task count from the number of messages on a queue, by absolute steps."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import pulumi
import pulumi_aws as aws
from pydantic import Field, field_validator

from ..component import Component, Tags
from ..config.settings import ComponentSettings, Seconds


class Step(ComponentSettings):
    """One step of `ScalingSettings`: how many tasks run once the queue holds so many messages."""

    messages: int = Field(ge=0, description="From this many messages, waiting plus in flight.")
    tasks: int = Field(ge=0, le=5000, description="Run this many tasks.")


class ScalingSettings(ComponentSettings):
    """Configures how the service's task count follows the number of messages on its queue."""

    # A policy takes 20 steps, and the first of ours has a policy to itself.
    steps: list[Step] = Field(min_length=2, max_length=21, description="Task counts, the first from 0 messages.")
    cooldown: Seconds = Field(300, ge=0, description="The least time between two steps down.")

    @field_validator("steps")
    @classmethod
    def _cover_every_count_once(cls, steps: list[Step]) -> list[Step]:
        steps = sorted(steps, key=lambda step: step.messages)
        if steps[0].messages:
            raise ValueError(f"no step covers fewer than {steps[0].messages} messages. Add one with messages: 0")
        for lower, higher in pairwise(steps):
            if lower.messages == higher.messages:
                raise ValueError(f"two steps start at {lower.messages} messages. Remove one")
            if lower.tasks >= higher.tasks:
                raise ValueError(
                    f"the step at {higher.messages} messages must add tasks. Give it more than {lower.tasks}"
                )
        if steps[0].tasks == 0 and steps[1].messages > 1:
            raise ValueError(
                f"{steps[1].messages - 1} messages would wait for ever with no task. Add a step at messages: 1"
            )
        return steps


@dataclass(frozen=True)
class Adjustment:
    """The task count for a range of messages. Its bounds are offsets from the alarm's threshold, or None if open."""

    lower: int | None
    upper: int | None
    tasks: int


@dataclass(frozen=True)
class Alarm:
    name: str
    comparison: Literal["LessThanThreshold", "GreaterThanOrEqualToThreshold"]
    threshold: int
    minutes: int
    adjustments: list[Adjustment]


def alarms(settings: ScalingSettings) -> tuple[Alarm, Alarm]:
    """Two alarms that meet at the second step, so that each count of messages breaches exactly one."""
    first, *rest = settings.steps
    threshold = rest[0].messages
    lower_bounds = [step.messages - threshold for step in rest]
    upper_bounds = [*lower_bounds[1:], None]
    busy = []
    for step, lower, upper in zip(rest, lower_bounds, upper_bounds, strict=True):
        busy.append(Adjustment(lower, upper, step.tasks))
    return (
        # A GPU task takes minutes to start, so a short lull should not stop one.
        Alarm("quiet", "LessThanThreshold", threshold, 5, [Adjustment(None, 0, first.tasks)]),
        Alarm("busy", "GreaterThanOrEqualToThreshold", threshold, 1, busy),
    )


class QueueScaling(Component):
    """Alarms and step-scaling policies that set an ECS service's task count from the messages on an SQS queue.

    Create the service with `ignore_changes=["desiredCount"]`, so that an update does not undo the scaling.

    Args:
        name: The prefix of the resources' names.
        settings: The task count for each number of messages.
        cluster_name: The service's ECS cluster.
        service_name: The service to scale.
        queue_name: The queue whose waiting and in-flight messages are counted.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        target: The service's scalable target.
    """

    def __init__(
        self,
        name: str,
        settings: ScalingSettings,
        *,
        cluster_name: pulumi.Input[str],
        service_name: pulumi.Input[str],
        queue_name: pulumi.Input[str],
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("QueueScaling", name, tags, opts)
        self.target = aws.appautoscaling.Target(
            name,
            service_namespace="ecs",
            scalable_dimension="ecs:service:DesiredCount",
            resource_id=pulumi.Output.concat("service/", cluster_name, "/", service_name),
            min_capacity=settings.steps[0].tasks,
            max_capacity=settings.steps[-1].tasks,
            opts=self.child(),
        )
        for alarm in alarms(settings):
            label = f"{name}-{alarm.name}"
            aws.cloudwatch.MetricAlarm(
                label,
                alarm_description="Scales an ECS service. One of its two alarms is always in ALARM, which is no fault.",
                comparison_operator=alarm.comparison,
                threshold=alarm.threshold,
                evaluation_periods=alarm.minutes,
                metric_queries=_message_count_queries(queue_name),
                # A queue stops reporting after six idle hours, long after the service has scaled in.
                treat_missing_data="notBreaching",
                alarm_actions=[self._policy(label, alarm, settings.cooldown).arn],
                opts=self.child(),
            )
        self.register_outputs({})

    def _policy(self, name: str, alarm: Alarm, cooldown: int) -> aws.appautoscaling.Policy:
        return aws.appautoscaling.Policy(
            name,
            policy_type="StepScaling",
            service_namespace=self.target.service_namespace,
            scalable_dimension=self.target.scalable_dimension,
            resource_id=self.target.resource_id,
            step_scaling_policy_configuration={
                "adjustment_type": "ExactCapacity",
                "metric_aggregation_type": "Maximum",
                "cooldown": cooldown,
                "step_adjustments": [
                    aws.appautoscaling.PolicyStepScalingPolicyConfigurationStepAdjustmentArgsDict(
                        metric_interval_lower_bound=None if step.lower is None else str(step.lower),
                        metric_interval_upper_bound=None if step.upper is None else str(step.upper),
                        scaling_adjustment=step.tasks,
                    )
                    for step in alarm.adjustments
                ],
            },
            opts=self.child(),
        )


def _message_count_queries(queue_name: pulumi.Input[str]) -> list[aws.cloudwatch.MetricAlarmMetricQueryArgsDict]:
    """The metric of waiting plus in-flight messages.

    Counting only the waiting ones would stop busy tasks, and counting only those in flight would miss a backlog.
    """
    metrics = {"waiting": "ApproximateNumberOfMessagesVisible", "in_flight": "ApproximateNumberOfMessagesNotVisible"}
    parts: list[aws.cloudwatch.MetricAlarmMetricQueryArgsDict] = [
        {
            "id": key,
            "return_data": False,
            "metric": {
                "namespace": "AWS/SQS",
                "metric_name": metric,
                "dimensions": {"QueueName": queue_name},
                "period": 60,
                "stat": "Maximum",
            },
        }
        for key, metric in metrics.items()
    ]
    return [*parts, {"id": "messages", "expression": " + ".join(metrics), "label": "Messages", "return_data": True}]
