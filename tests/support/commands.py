"""Runs the command in this process, which saves the second that a new one takes to start."""

import contextlib
import io
from types import SimpleNamespace
from unittest import mock

import pytest

from rankyard.runner.cli.main import main


def rankyard_here(*arguments):
    """Its returncode, stdout and stderr. An error that would be a traceback is raised."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", ["rankyard", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return SimpleNamespace(returncode=ended.value.code, stdout=out.getvalue(), stderr=err.getvalue())
