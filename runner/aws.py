"""AWS clients for one profile and region, made on first use and patient with throttling."""

import os
import threading
from typing import Any

import boto3
from botocore.config import Config

_PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 8}, connect_timeout=10, max_pool_connections=32)


class Aws:
    def __init__(self, profile: str | None = None, region: str | None = None) -> None:
        self.profile = profile
        # The aws command honours AWS_REGION; boto3 by itself does not.
        self.session = boto3.Session(profile_name=profile, region_name=region or os.environ.get("AWS_REGION"))
        self._clients: dict[tuple[str, str | None], Any] = {}
        self._making = threading.Lock()  # A session is not thread-safe; its clients are.

    @property
    def region(self) -> str | None:
        return self.session.region_name

    def client(self, service: str, region: str | None = None) -> Any:
        with self._making:
            if (service, region) not in self._clients:
                self._clients[service, region] = self.session.client(service, region, config=_PATIENT)
            return self._clients[service, region]

    def pages(self, service: str, operation: str, key: str, **request: Any) -> list[Any]:
        """The items under `key`, from every page of the reply."""
        replies = self.client(service).get_paginator(operation).paginate(**request)
        return [item for reply in replies for item in reply.get(key, [])]
