"""Sends the service a request, by HTTP or by its queue, and sends dead letters round again."""

import json
import os
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

from ..base.terminal import say
from ..contract.serving import TOKEN_VARIABLE
from ..contract.storage.stores import S3Store
from ..errors import RankyardError
from ..outputs import NO_MODEL
from .handle import DeployedService
from .status import queue_depth

_POLL_SECONDS = 1


def ask(service: DeployedService, request: dict[str, Any], via: str | None, seconds: float) -> Any:
    """The service's result. The queue is the default, as it can be reached from outside the VPC."""
    outputs = service.outputs
    ways = [way for way, address in (("queue", outputs.queue_url), ("http", outputs.url)) if address]
    if not ways:
        raise RankyardError("The service takes no requests. Give it `queue: {}` or `loadBalancer: {}`.")
    if outputs.version and outputs.version.model == NO_MODEL:
        raise RankyardError("The service has no model yet. Give it one with `rankyard service deploy MODEL`.")
    if via not in (None, *ways):
        raise RankyardError(f"--via is {via}, but this service is reached by {' or '.join(ways)}.")
    if (via or ways[0]) == "http":
        return _by_http(f"{outputs.url}/predict", request, seconds, has_queue="queue" in ways)
    return _by_queue(service, request, seconds)


def _by_http(url: str, request: dict[str, Any], seconds: float, *, has_queue: bool) -> Any:
    say(f"Sending it to {url}.")
    sent = urllib.request.Request(url, json.dumps(request).encode(), {"Content-Type": "application/json"})
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        sent.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.urlopen(sent, timeout=seconds) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        said = error.read(1000).decode(errors="replace").strip()
        advice = "" if error.code in (400, 413, 422) else " See `rankyard service status`."
        if error.code == 401:
            advice = f" Set ${TOKEN_VARIABLE} to it."
        raise RankyardError(f"The service answered {error.code}: {said}{advice}") from None
    except ValueError:
        raise RankyardError(
            f"{url} did not answer with JSON, so it wants a sign-in, or is not rankyard's server."
        ) from None
    except OSError as error:
        or_queue = ", or pass --via queue" if has_queue else ""
        raise RankyardError(
            f"{url} did not answer ({getattr(error, 'reason', error)}). "
            f"An internal load balancer is reached only from its VPC: run this there{or_queue}."
        ) from None


def _by_queue(service: DeployedService, request: dict[str, Any], seconds: float) -> Any:
    outputs, name = service.outputs, uuid.uuid4().hex
    assert outputs.queue_url and outputs.results_prefix
    in_order = {"MessageGroupId": name, "MessageDeduplicationId": name} if outputs.queue_url.endswith(".fifo") else {}
    body = json.dumps(request | {"id": name}, ensure_ascii=False)
    service.aws.client("sqs").send_message(QueueUrl=outputs.queue_url, MessageBody=body, **in_order)
    address = f"{outputs.results_prefix}{name}.json"
    say(f"Queued it. The result will be at {address}.")
    results, deadline = S3Store(outputs.results_prefix, service.aws.client("s3")), time.monotonic() + seconds
    while (content := results.read(f"{name}.json")) is None:
        if time.monotonic() > deadline:
            raise RankyardError(
                f"There is no result after {seconds:g} s. The request stays queued. `rankyard service status` shows "
                "whether a task runs."
            )
        time.sleep(_POLL_SECONDS)
    result = json.loads(content)
    if isinstance(result, dict) and "error" in result:
        raise RankyardError(f"The service refused the request: {result['error']}")
    return result


def redrive(service: DeployedService) -> int:
    """Have SQS move the dead letters back to the queue, and return about how many there are."""
    url = service.outputs.dead_letter_queue_url
    if not url:
        raise RankyardError("The stack made no dead-letter queue for this service, so there is nothing to move.")
    if not (count := queue_depth(service, url)[0]):
        return 0
    sqs = service.aws.client("sqs")
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    if any(task["Status"] == "RUNNING" for task in sqs.list_message_move_tasks(SourceArn=arn).get("Results", [])):
        raise RankyardError("SQS is already moving the dead letters back. Follow it with `rankyard service status`.")
    sqs.start_message_move_task(SourceArn=arn)
    return count
