"""The GPU's kernels on a machine without one: Triton's interpreter runs them, and its compiler builds them."""

import os
import subprocess
import sys

import pytest

from tests.support.needs import require
from tests.support.rig import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("check", ["interpret", "build"])
def test_kernels(check, tmp_path):
    """In a process of its own, as Triton chooses between the two when it is imported."""
    require("Triton", (ROOT / "build/triton/installed").exists(), "make triton")
    variables = {"TRITON_INTERPRET": str(int(check == "interpret")), "TRITON_CACHE_DIR": str(tmp_path)}
    variables["PYTHONPATH"] = str(ROOT / "build/triton")
    command = [sys.executable, "-m", "tests.support.kernels", check]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
