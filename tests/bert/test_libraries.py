"""An image of the user's own may have any transformers."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from rankyard.runner.bert.libraries import LOWEST_TRANSFORMERS
from tests.support.rig import ROOT


def test_the_lowest_version_is_the_one_that_pip_is_told():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "transformers>={}.{},<6".format(*LOWEST_TRANSFORMERS) in set(extras["bert"]) & set(extras["serve"])


@pytest.mark.parametrize("program", ["bert train --task=mlm", "serve spec.json"])
def test_an_old_one_is_refused_before_any_work(tmp_path, program):
    (tmp_path / "transformers-4.57.1.dist-info").mkdir()
    (tmp_path / "transformers-4.57.1.dist-info/METADATA").write_text("Name: transformers\nVersion: 4.57.1\n")
    unset = dict.fromkeys(["task", "pooling", "queue_url", "results_prefix"])
    (tmp_path / "spec.json").write_text(json.dumps({"model": "model", "port": 0, "options": {}} | unset))
    done = subprocess.run(
        [sys.executable, "-m", *f"rankyard.runner.{program}".split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "needs transformers 5.3 or later, and found 4.57.1" in done.stderr
