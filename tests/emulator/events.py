"""EventBridge and Lambda, as far as the controller needs them: rules wake a function, which runs from its own zip.

Events come late, out of order and now and then twice, and several processes take them at once.
The function runs with only Python and boto3, and its calls are recorded under the key recorded-lambda.
"""

import heapq
import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from moto.awslambda.models import lambda_backends
from moto.events.models import EventPattern, events_backends

from . import chance
from .batch import ACCOUNT, Json

_BOTO3 = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3")
_MOST_PROCESSES = 3
# Like Lambda's own, each process takes event after event.
_RUNTIME = """
import importlib, json, sys, traceback
sys.path[:0] = sys.argv[2:]
module, _, name = sys.argv[1].rpartition(".")
replies, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    try:
        getattr(importlib.import_module(module), name)(json.loads(line), None)
        error = None
    except Exception:
        error = traceback.format_exc()
    print(json.dumps(error), file=replies, flush=True)
"""
errors: list[str] = []  # GET /_emulator/lambda-errors lists them.


class Process:
    def __init__(self, function: Any, endpoint: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="lambda-")
        task, runtime = Path(self._folder.name, "task"), Path(self._folder.name, "runtime")
        zipfile.ZipFile(io.BytesIO(function.code_bytes)).extractall(task)
        runtime.mkdir()
        for name in _BOTO3:
            origin = Path(find_spec(name).origin)
            origin = origin.parent if origin.name == "__init__.py" else origin
            (runtime / origin.name).symlink_to(origin)
        variables = function.environment_vars | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_REGION": function.region,
            "AWS_DEFAULT_REGION": function.region,
            "AWS_ACCESS_KEY_ID": "recorded-lambda",
            "AWS_SECRET_ACCESS_KEY": "lambda",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
        }
        command = [sys.executable, "-IS", "-c", _RUNTIME, function.handler, task, runtime]
        self._process = subprocess.Popen(
            command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def invoke(self, event: Json) -> None:
        print(json.dumps(event), file=self._process.stdin, flush=True)
        if error := json.loads(self._process.stdout.readline()):
            errors.append(error)

    def close(self) -> None:
        self._process.communicate()
        self._folder.cleanup()


class EventBus:
    """The faults {"minute": SECONDS} shortens a schedule's minute, and {"noLambda": true} drops every event."""

    def __init__(self, region: str, faults: Json, endpoint: str) -> None:
        self._region, self._faults, self._endpoint = region, faults, endpoint
        self._on_their_way: list[tuple[float, int, Json]] = []  # A heap, by the time of arrival.
        self._numbers, self._lock, self._closed = itertools.count(), threading.Lock(), threading.Event()
        self._invokers = ThreadPoolExecutor(_MOST_PROCESSES)  # It adds a thread only when all that it has are busy.
        self._processes: dict[tuple[int, str, str], Process] = {}
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._invokers.shutdown(cancel_futures=True)
        for process in self._processes.values():
            process.close()

    def put(self, kind: str, detail: Json) -> None:
        event = {"id": str(uuid.uuid4()), "source": "aws.batch", "detail-type": kind, "region": self._region}
        event = json.loads(json.dumps(event | {"resources": [detail["jobArn"]], "detail": detail}))
        with self._lock:
            luck = chance.of("events")
            for _ in range(luck.choice([1, 1, 1, 2])):
                arrival = time.monotonic() + luck.uniform(0, luck.choice([0.2, 0.2, 1]))
                heapq.heappush(self._on_their_way, (arrival, next(self._numbers), event))

    def _deliver(self) -> None:
        last_tick = time.monotonic()
        while not self._closed.wait(0.05):
            if time.monotonic() >= last_tick + self._faults.get("minute", 60):
                last_tick = time.monotonic()
                tick = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
                self._wake(tick, lambda rule: rule.scheduled_expression == "rate(1 minute)")
            while self._on_their_way and self._on_their_way[0][0] <= time.monotonic():
                with self._lock:
                    event = heapq.heappop(self._on_their_way)[2]
                self._wake(event, lambda rule, event=event: _matches(rule, event))

    def _wake(self, event: Json, is_due: Callable[[Any], bool]) -> None:
        rules = list(events_backends[ACCOUNT][self._region].event_buses["default"].rules.values())
        for rule in [] if self._faults.get("noLambda") else filter(is_due, rules):
            for function in lambda_backends[ACCOUNT][self._region].list_functions():
                is_target = any(target["Arn"] == function.function_arn for target in rule.targets)
                if is_target and rule.arn in json.dumps(function.policy.statements):
                    self._invokers.submit(self._invoke, function, event)

    def _invoke(self, function: Any, event: Json) -> None:
        key = (threading.get_ident(), function.function_arn, function.code_sha_256)
        try:
            if key not in self._processes:
                self._processes[key] = Process(function, self._endpoint)
            self._processes[key].invoke(event)
        except Exception:
            errors.append(traceback.format_exc())


def _matches(rule: Any, event: Json) -> bool:
    pattern = rule.event_pattern.dump()
    return bool(pattern) and EventPattern.load(pattern).matches_event(event)
