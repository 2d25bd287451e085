"""A skip is green on a contributor's machine, but in CI only for what CI is declared to lack."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.rig import ROOT

TESTS = """
import pytest
from tests.support.needs import require

@pytest.fixture(scope="module")
def engine():
    require("Docker", False, "install it")

def test_present(): require("a shell", True, "")
def test_absent(): require("Docker", False, "install it")
def test_fixture(engine): pass
def test_fixture_again(engine): pass
def test_bare(): pytest.skip()
def test_import(): pytest.importorskip("no_such_module")
def test_longer_name(): pytest.skip("needs a GPU and Docker")
def test_pulumi(): require("Pulumi", True, "")

@pytest.mark.skipif(True, reason="needs history")
def test_mark(): pass

@pytest.mark.skipif(True, reason="needs a GPU")
def test_gpu(): pass

@pytest.mark.xfail
def test_known_fault(): assert False
"""
UNDECLARED = {"absent", "fixture", "fixture_again", "bare", "import", "longer_name", "mark", "module"}


@pytest.mark.parametrize(
    ("without", "failing", "passing"),
    [
        (None, set(), {"present", "pulumi"}),
        ("a GPU, Pulumi", UNDECLARED, {"present"}),
        ("", UNDECLARED | {"gpu"}, {"present", "pulumi"}),
    ],
)
def test_which_skips_fail(tmp_path, without, failing, passing):
    (tmp_path / "test_all.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.skip('needs time', allow_module_level=True)")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TEST_", "PYTEST_"))}
    environment |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= {} if without is None else {"TEST_WITHOUT": without}
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.needs", "-rA", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    def reported(outcome):
        return set(re.findall(rf"^(?:{outcome}) (?:test_all.py::)?test_(\w+)", done.stdout, re.MULTILINE))

    assert (reported("FAILED|ERROR"), reported("PASSED")) == (failing, passing), done.stdout + done.stderr
    assert done.returncode == bool(failing)


def test_the_rule_holds_for_this_suite(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("tests.support.needs")
