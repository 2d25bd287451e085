"""Sets a service's task count from the messages on its queue, its requests, or the time of day."""

from dataclasses import dataclass
from typing import Any, Literal

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags
from ..config.errors import refuse
from .fleet import WARM_UP_SECONDS
from .scaling_settings import ScalingSettings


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
    """Sets an ECS service's task count from the messages on an SQS queue or from its requests, and by a schedule.

    Create the service with `ignore_changes=["desiredCount"]`, so that an update does not undo the scaling.

    Args:
        name: The prefix of the resources' names.
        settings: What to scale by, and within which bounds.
        cluster_name: The service's ECS cluster.
        service_name: The service to scale.
        queue_name: The queue whose waiting and in-flight messages are counted, for `steps`.
        request_label: For `requests_per_minute`: `LoadBalancer.request_label`.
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
        queue_name: pulumi.Input[str] | None = None,
        request_label: pulumi.Input[str] | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("QueueScaling", name, tags, opts, settings=settings, service_name=service_name)
        least, most = settings.bounds()
        self.target = aws.appautoscaling.Target(
            name,
            service_namespace="ecs",
            scalable_dimension="ecs:service:DesiredCount",
            resource_id=pulumi.Output.concat("service/", cluster_name, "/", service_name),
            min_capacity=least,
            max_capacity=most,
            # A schedule moves these, and an `up` at night should not start the service.
            opts=self.child(ignore_changes=["minCapacity", "maxCapacity"] if settings.schedule else None),
        )
        self._scaled: dict[str, Any] = {
            "service_namespace": self.target.service_namespace,
            "scalable_dimension": self.target.scalable_dimension,
            "resource_id": self.target.resource_id,
        }
        if (settings.steps and queue_name is None) or (settings.requests_per_minute and request_label is None):
            refuse([f"{name} has nothing to count. Pass queue_name for steps, or request_label for requests."])
        if settings.steps and queue_name:
            self._follow_queue(name, settings, queue_name)
        if settings.requests_per_minute:
            self._follow_requests(name, settings.requests_per_minute, settings.cooldown, request_label)
        self._follow_schedule(name, settings)
        self.register_outputs({})

    def _follow_requests(self, name: str, per_task: int, cooldown: int, label: pulumi.Input[str] | None) -> None:
        aws.appautoscaling.Policy(
            f"{name}-requests",
            policy_type="TargetTrackingScaling",
            **self._scaled,
            target_tracking_scaling_policy_configuration={
                "predefined_metric_specification": {
                    "predefined_metric_type": "ALBRequestCountPerTarget",
                    "resource_label": label,
                },
                "target_value": per_task,
                "scale_in_cooldown": cooldown,
                "scale_out_cooldown": WARM_UP_SECONDS,  # Or it would ask again while the first instance boots.
            },
            opts=self.child(),
        )

    def _follow_schedule(self, name: str, settings: ScalingSettings) -> None:
        earlier: list[pulumi.Resource] = []  # AWS refuses two changes to one target at once.
        for index, entry in enumerate(settings.schedule):
            (hour, minute), (least, most) = map(int, entry.at.split(":")), settings.bounds(entry)
            action = aws.appautoscaling.ScheduledAction(
                f"{name}-schedule-{index}",
                **self._scaled,
                schedule=f"cron({minute} {hour} ? * {entry.days or '*'} *)",
                timezone=settings.timezone,
                scalable_target_action={"min_capacity": least, "max_capacity": most},
                opts=self.child(depends_on=earlier),
            )
            earlier = [action]

    def _follow_queue(self, name: str, settings: ScalingSettings, queue_name: pulumi.Input[str]) -> None:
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

    def _policy(self, name: str, alarm: Alarm, cooldown: int) -> aws.appautoscaling.Policy:
        return aws.appautoscaling.Policy(
            name,
            policy_type="StepScaling",
            **self._scaled,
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
