"""AWS clients for one profile and region, made on first use. They retry when they are throttled."""

import os
import threading
import time
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from .clock import note_reply

# Every way in which a call can fail. The last is what a proxy's error page raises.
FAILED_CALL = (BotoCoreError, ClientError, ResponseParserError)
_WITH_RETRIES = Config(
    retries={"mode": "standard", "total_max_attempts": 8}, connect_timeout=10, max_pool_connections=32
)
_WITHOUT_RETRIES = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=5, read_timeout=20)


def _note_start(context: dict[str, Any], **_: object) -> None:
    context["rankyard_sent"] = time.time()


def _note_date(http_response: Any, context: dict[str, Any], **_: object) -> None:
    if date := parsedate_tz(http_response.headers.get("Date")):
        note_reply(mktime_tz(date), context["rankyard_sent"], time.time())


class Aws:
    def __init__(self, profile: str | None = None, region: str | None = None) -> None:
        self.profile = profile
        # The aws command honours AWS_REGION; boto3 by itself does not.
        self.session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION"))
        self.session.events.register("before-parameter-build", _note_start)
        self.session.events.register("after-call", _note_date)
        self._clients: dict[tuple[str, str | None, Config], Any] = {}
        self._lock = threading.Lock()  # A session is not thread-safe; its clients are.

    @property
    def region(self) -> str | None:
        return self.session.region_name

    def in_region(self, region: str | None) -> "Aws":
        return self if region in (None, self.region) else Aws(self.profile, region)

    def client(self, service: str, region: str | None = None) -> Any:
        return self._client(service, region, _WITH_RETRIES)

    def client_without_retries(self, service: str, region: str | None = None) -> Any:
        """A client for answers that we can do without, and for calls that must not be repeated."""
        return self._client(service, region, _WITHOUT_RETRIES)

    def _client(self, service: str, region: str | None, config: Config) -> Any:
        with self._lock:
            if (service, region, config) not in self._clients:
                make: Any = self.session.client
                self._clients[service, region, config] = make(service, region, config=config)
            return self._clients[service, region, config]

    @cached_property
    def caller(self) -> str:
        """Who is calling, as an ARN."""
        return str(self.client("sts").get_caller_identity()["Arn"])

    def pages(self, service: str, operation: str, key: str, **request: Any) -> list[Any]:
        """The items under `key`, from every page of the reply."""
        replies = self.client(service).get_paginator(operation).paginate(**request)
        return [item for reply in replies for item in reply.get(key, [])]
