"""The first thing that a container does is read from S3."""

import hashlib
from types import SimpleNamespace

import pytest
from botocore.exceptions import ReadTimeoutError

from rankyard.runner.contract.job import bootstrap


def fetch_with_timeouts(count, monkeypatch):
    errors = [ReadTimeoutError(endpoint_url="")] * count

    def read():
        if errors:
            raise errors.pop()
        return b"spec"

    client = SimpleNamespace(get_object=lambda **_: {"Body": SimpleNamespace(read=read)})
    monkeypatch.setattr("boto3.client", lambda _: client)
    return bootstrap.fetch("s3://bucket/spec", hashlib.sha256(b"spec").hexdigest())


def test_a_read_that_times_out_is_tried_again(monkeypatch):
    assert fetch_with_timeouts(2, monkeypatch) == b"spec"


def test_and_then_earns_another_attempt(monkeypatch):
    with pytest.raises(SystemExit) as ended:
        fetch_with_timeouts(3, monkeypatch)
    assert ended.value.code == bootstrap.RETRY_EXIT_CODE
