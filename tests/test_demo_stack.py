"""`make demo-stack`."""

import os
import subprocess
import sys

import pytest

from tests.support.rig import ROOT
from tests.support.tiny_model import make_tiny_model


def demo(*flags, **variables):
    command = [sys.executable, "-m", "tests.demo_stack", *map(str, flags)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.slow
def test_all_that_is_missing_is_named_before_it_starts(tmp_path):
    done = demo(PATH=str(tmp_path))
    assert done.returncode == 1 and not done.stdout
    assert "Docker engine" in done.stderr and "Pulumi CLI" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.soak
def test_it_recovers_and_uses_nothing_of_the_users_account(pulumi_cli, base_image, tmp_path):
    nowhere = "http://127.0.0.1:9"  # So any use of these fails the demo.
    (tmp_path / "config").write_text(f"[profile mine]\nendpoint_url = {nowhere}\nuse_fips_endpoint = true\n")
    own = dict.fromkeys(("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_STS", "PULUMI_BACKEND_URL"), nowhere)
    own |= {"AWS_PROFILE": "mine", "AWS_CONFIG_FILE": str(tmp_path / "config"), "RANKYARD_STACK": "prod"}
    done = demo("--model", make_tiny_model(tmp_path / "tiny"), "--output", tmp_path / "report.html", **own)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    assert "Emulated: AWS" in done.stdout and "lost" in (tmp_path / "report.html").read_text()
