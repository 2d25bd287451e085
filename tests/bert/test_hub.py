"""However a download fails, it gives a message, with no library but the hub's own."""

import sys

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from rankyard.runner.bert.hub import download_model
from rankyard.runner.errors import RankyardError


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (LocalEntryNotFoundError("offline"), "the hub did not give it"),
        (RuntimeError("Data processing error: CAS service error"), r"CAS service error\). Try again"),  # Xet's.
        (OSError(28, "No space left on device"), "No space left on device"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    monkeypatch.setitem(sys.modules, "httpx", None)  # Release 2 of the hub does not bring it.
    with pytest.raises(RankyardError, match=message):
        download_model("some/model")
