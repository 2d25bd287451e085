"""The rules of the house that import-linter cannot see."""

import ast
import re
import subprocess
import sys
from collections import Counter

from rankyard.runner import api
from rankyard.runner.bundle import own_code
from rankyard.runner.contract.archives import unpack
from tests.support.rig import ROOT

SOURCES = sorted([*ROOT.glob("runner/**/*.py"), *ROOT.glob("components/**/*.py")])
# The places that break the rule today. These counts may only fall.
STILL_ASKING = {"bert_jobs": 1, "checks": 4, "cli": 8, "experiments": 7, "launch.py": 5, "report": 2, "runs": 9}


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name for path in SOURCES for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_nothing_outside_the_backends_asks_which_one_it_has():
    asks = re.compile(r"backend\s*(==|!=|in|not in)\s*[(\[{]?\"|record\.batch\b|\.on_stack\b")
    # A target only checks the name that it was given.
    others = [path for path in SOURCES if "backends" not in path.relative_to(ROOT).parts and path.name != "target.py"]
    asking = Counter(path.relative_to(ROOT).parts[1] for path in others for _ in asks.findall(path.read_text()))
    assert asking == STILL_ASKING


def test_public_functions_say_what_they_take():
    functions = [getattr(api, name) for name in api.__all__ if name[0].islower() and name != "plan"]
    for function in functions:
        names = function.__code__.co_varnames[: function.__code__.co_argcount + function.__code__.co_kwonlyargcount]
        assert [name for name in names if f"{name}: " not in function.__doc__] == [], function


def test_the_code_that_travels_imports_nothing_that_stays_behind(tmp_path):
    unpack(own_code(), tmp_path)
    # The probe imports by name, where no linter follows.
    probe = (ROOT / "runner/checks/probe_program/probe.py").read_text()
    modules = set(re.findall(r"import_module\(\"(rankyard[\w.]+)\"\)", probe))
    assert modules
    modules |= {"rankyard.runner.node.supervisor", "rankyard.runner.node.main_node"}
    # With no site-packages, the installed rankyard cannot stand in for a missing file.
    subprocess.run([sys.executable, "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)
