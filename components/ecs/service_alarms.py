"""Tells the alerts' topic of dead letters, unhealthy targets and failed rollouts."""

import json

import pulumi
import pulumi_aws as aws

from ..component import Component
from .load_balancer import LoadBalancer
from .work_queue import WorkQueue


class ServiceAlarms(Component):
    def __init__(
        self,
        name: str,
        *,
        topic_arn: pulumi.Input[str],
        service_arn: pulumi.Input[str],
        queue: WorkQueue | None,
        load_balancer: LoadBalancer | None,
        grace_seconds: int,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("ServiceAlarms", name, None, opts, topic_arn=topic_arn)
        self._topic_arn = topic_arn
        if queue and queue.dead_letter_url:
            self._alarm(
                f"{name}-dead-letters",
                "Requests failed every attempt. See why with `rankyard service logs`, then `rankyard service redrive`.",
                ("AWS/SQS", "ApproximateNumberOfMessagesVisible"),
                {"QueueName": queue.dead_letters.name},
                minutes=1,
            )
        if load_balancer:
            self._alarm(
                f"{name}-unhealthy",
                "A task fails its health checks. See `rankyard service status`.",
                ("AWS/ApplicationELB", "UnHealthyHostCount"),
                {"LoadBalancer": load_balancer.arn_suffix, "TargetGroup": load_balancer.target_group.arn_suffix},
                minutes=grace_seconds // 60 + 2,  # Every new task fails them while it loads its model.
            )
        failed = {
            "source": ["aws.ecs"],
            "detail-type": ["ECS Deployment State Change"],
            "detail": {"eventName": ["SERVICE_DEPLOYMENT_FAILED"]},
        }
        pattern = pulumi.Output.from_input(service_arn).apply(lambda arn: json.dumps(failed | {"resources": [arn]}))
        rule = aws.cloudwatch.EventRule(
            f"{name}-rollouts", description="A rollout failed", event_pattern=pattern, opts=self.child()
        )
        aws.cloudwatch.EventTarget(
            f"{name}-rollouts", rule=rule.name, target_id="alerts", arn=topic_arn, opts=self.child()
        )
        self.register_outputs({})

    def _alarm(
        self, name: str, advice: str, metric: tuple[str, str], dimensions: dict[str, pulumi.Input[str]], minutes: int
    ) -> None:
        """It goes off once the metric has been above 0 for so many minutes."""
        aws.cloudwatch.MetricAlarm(
            name,
            alarm_description=advice,
            namespace=metric[0],
            metric_name=metric[1],
            dimensions=dimensions,
            statistic="Maximum",
            period=60,
            evaluation_periods=minutes,
            comparison_operator="GreaterThanThreshold",
            threshold=0,
            treat_missing_data="notBreaching",
            alarm_actions=[self._topic_arn],
            opts=self.child(),
        )
