"""The rules of the house that import-linter cannot see."""

import re
import subprocess
import sys

from rankyard.runner import api
from rankyard.runner.bundle import own_code
from rankyard.runner.contract.storage.archives import unpack
from tests.support.rig import ROOT

SOURCES = sorted([*ROOT.glob("runner/**/*.py"), *ROOT.glob("components/**/*.py")])


def test_nothing_outside_the_backends_asks_which_one_it_has():
    asks = re.compile(r"backend\s*(==|!=|in|not in)\s*[(\[{]?\"|record\.batch\b|\.on_stack\b")
    # A target only checks the name that it was given, and a record only its own fields.
    others = [
        path
        for path in SOURCES
        if {"backends", "compatibility"}.isdisjoint(path.relative_to(ROOT).parts)
        and path.name not in ("target.py", "record.py")
    ]
    assert [path for path in others if asks.search(path.read_text())] == []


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
    modules |= {"rankyard.runner.node.supervisor", "rankyard.runner.node.main.attempt"}
    # With no site-packages, the installed rankyard cannot stand in for a missing file.
    subprocess.run([sys.executable, "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)
