"""The body of the CloudWatch dashboard that shows a stack's fleet, its services and their queues."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...runner.outputs import ServiceOutputs, StackOutputs

Metric = list[Any]  # Its namespace, its name, its dimensions' names and values, and perhaps options.
_WIDTH, _HEIGHT = 6, 6


def dashboard_name(project: str, stack: str, region: str) -> str:
    """An account's dashboards share one set of names over all regions."""
    return re.sub(r"[^\w-]", "-", f"rankyard-{project}-{stack}-{region}")


def dashboard_body(stack: StackOutputs) -> str:
    """A row for the fleet, and one for each service."""
    assert stack.cluster
    rows = [_fleet_charts(stack.cluster.name), *(_service_charts(*each) for each in stack.all_services.items())]
    widgets = [
        {
            "type": "metric",
            "x": column * _WIDTH,
            "y": row * _HEIGHT,
            "width": _WIDTH,
            "height": _HEIGHT,
            "properties": {"title": title, "region": stack.region, "stat": stat, "period": 60, "metrics": metrics},
        }
        for row, charts in enumerate(rows)
        for column, (title, stat, metrics) in enumerate(charts)
    ]
    return json.dumps({"widgets": widgets})


def _fleet_charts(cluster: str) -> Iterator[tuple[str, str, list[Metric]]]:
    def of(namespace: str, *names: str) -> list[Metric]:
        return [[namespace, name, "ClusterName", cluster] for name in names]

    yield "Fleet: instances", "Maximum", of("ECS/ContainerInsights", "ContainerInstanceCount")
    yield (
        "Fleet: reserved by tasks, %",
        "Average",
        of("AWS/ECS", "GPUReservation", "CPUReservation", "MemoryReservation"),
    )
    yield "Fleet: in use, %", "Average", of("AWS/ECS", "CPUUtilization", "MemoryUtilization")


def _service_charts(name: str, service: ServiceOutputs) -> Iterator[tuple[str, str, list[Metric]]]:
    place = ["ClusterName", service.cluster, "ServiceName", service.name]
    tasks = ("DesiredTaskCount", "RunningTaskCount")
    yield f"{name}: tasks", "Maximum", [["ECS/ContainerInsights", count, *place] for count in tasks]
    if service.target_group_arn and service.listener_arn:
        balancer = service.listener_arn.partition(":listener/")[2].rpartition("/")[0]
        target = ["TargetGroup", service.target_group_arn.rpartition(":")[2], "LoadBalancer", balancer]
        counts = ("RequestCount", "HTTPCode_Target_4XX_Count", "HTTPCode_Target_5XX_Count")
        yield f"{name}: requests a minute", "Sum", [["AWS/ApplicationELB", count, *target] for count in counts]
        yield f"{name}: seconds to answer, p95", "p95", [["AWS/ApplicationELB", "TargetResponseTime", *target]]
    messages = [
        ["AWS/SQS", f"ApproximateNumberOfMessages{state}", "QueueName", url.rpartition("/")[2], {"label": label}]
        for label, state, url in (
            ("waiting", "Visible", service.queue_url),
            ("in flight", "NotVisible", service.queue_url),
            ("dead letters", "Visible", service.dead_letter_queue_url),
        )
        if url
    ]
    if messages:
        yield f"{name}: queue", "Maximum", messages
