"""Keeps every test away from AWS and from the user's own state, and shares the fixtures in tests/support."""

import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")
from tests.support.rig import leave_aws  # noqa: E402

leave_aws()
os.environ["HF_HUB_OFFLINE"] = "1"
gc.set_threshold(200_000)  # With torch, boto3 and Pulumi loaded, each full collection takes a second.
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_FIXTURES = ("needs", "docker", "rig", "account", "bert", "browser", "gpus", "webhook")
pytest_plugins = [f"tests.support.{name}" for name in _FIXTURES]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"pulumi_cli", "base_image", "show"} & set(item.fixturenames):
            item.add_marker("slow")
    # Whole stacks take longest, mostly in the provider's fixed waits, so they start first and overlap the rest.
    stacks = {item.path for item in items if {"pulumi_cli", "base_image"} <= set(item.fixturenames)}
    items.sort(key=lambda item: item.path not in stacks)


@pytest.fixture(scope="module", autouse=True)
def private_home():
    with tempfile.TemporaryDirectory(prefix="rankyard-home-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(Path(folder, "state")))
        patch.setenv("XDG_CACHE_HOME", str(Path(folder, "cache")))
        yield
