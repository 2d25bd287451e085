"""The lines that the service's tasks wrote, from all tasks in the order of time."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from ..base.clock import aws_time
from .handle import DeployedService

_POLL_SECONDS = 3
_LATE_MILLISECONDS = 60_000  # A line may arrive this long after later ones.


class ServiceLine(NamedTuple):
    time: float
    task: str
    text: str


def service_lines(service: DeployedService, since_seconds: float, *, follow: bool) -> Iterator[ServiceLine]:
    _ = service.aws.caller  # Any reply tells the time, and with --outputs there has been none.
    start = int((aws_time() - since_seconds) * 1000)
    seen: dict[str, int] = {}
    pages = service.aws.client("logs").get_paginator("filter_log_events")
    while True:
        asked_at = int(aws_time() * 1000)
        for page in pages.paginate(
            logGroupName=service.stack.log_group, logStreamNamePrefix=f"{service.outputs.key}/", startTime=start
        ):
            for event in page["events"]:
                if event["eventId"] not in seen:
                    if event["timestamp"] >= asked_at - _LATE_MILLISECONDS:
                        seen[event["eventId"]] = event["timestamp"]
                    task = event["logStreamName"].rpartition("/")[2]
                    yield ServiceLine(event["timestamp"] / 1000, task, event["message"])
        if not follow:
            return
        start = max(start, asked_at - _LATE_MILLISECONDS)
        seen = {event: at for event, at in seen.items() if at >= start}
        time.sleep(_POLL_SECONDS)
