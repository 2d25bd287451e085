"""Which of boto3's transfer clients a download asks for."""

import importlib
from types import SimpleNamespace

import pytest

from rankyard.runner.contract.storage import transfers

GIB = 2**30


class Client:
    def __init__(self, endpoint="https://s3.eu-west-1.amazonaws.com", failing=()):
        self.meta, self.failing, self.kinds = SimpleNamespace(endpoint_url=endpoint), failing, []

    def download_file(self, bucket, key, path, Config):
        self.kinds.append(Config.preferred_transfer_client)
        if self.kinds[-1] in self.failing:
            raise OSError(f"{self.kinds[-1]} failed")

    def kinds_for(self, files):
        for _ in range(files):
            transfers.download(self, "bucket", "key", "path")
        return self.kinds


@pytest.fixture
def said(monkeypatch):
    """What a node with CRT and enough memory says."""
    importlib.import_module("boto3.s3.transfer")  # Imported after the next line, it would look for awscrt.
    monkeypatch.setattr("botocore.compat.HAS_CRT", True)
    monkeypatch.setattr(transfers, "_say_of_crt", None)
    for name in transfers._OWN_NETWORK:
        monkeypatch.delenv(name, raising=False)
    transfers.prefer_crt(16 * GIB, (lines := []).append)
    return lines


@pytest.mark.parametrize(
    ("endpoint", "kind"),
    [
        ("https://s3.amazonaws.com", "crt"),
        ("https://s3.eu-west-1.amazonaws.com", "crt"),
        ("https://s3-fips.us-east-1.amazonaws.com", "classic"),
        ("https://bucket.vpce-1a.s3.us-east-1.vpce.amazonaws.com", "classic"),
        ("http://127.0.0.1:9000", "classic"),
    ],
)
def test_crt_is_only_for_the_usual_address(said, endpoint, kind):
    assert Client(endpoint).kinds_for(1) == [kind]


@pytest.mark.parametrize("obstacle", ["no package", "little memory", "AWS_CA_BUNDLE", "https_proxy"])
def test_otherwise_the_classic_client_is_named(said, obstacle, monkeypatch):
    if obstacle == "no package":
        monkeypatch.setattr("botocore.compat.HAS_CRT", False)
    elif obstacle == "little memory":
        transfers.prefer_crt(2 * GIB, said.append)
    else:
        monkeypatch.setenv(obstacle, "something")
    assert Client().kinds_for(1) == ["classic"]


def test_a_fault_of_crts_own_is_said_and_not_met_twice(said):
    assert Client(failing=["crt"]).kinds_for(2) == ["crt", "classic", "classic"]
    assert len(said) == 1 and "crt failed" in said[0]


def test_any_other_fault_is_the_classic_clients_to_report(said):
    with pytest.raises(OSError, match="classic failed"):
        Client(failing=["crt", "classic"]).kinds_for(1)
    assert Client().kinds_for(1) == ["crt"] and not said
