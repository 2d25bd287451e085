"""The one place where the commands tell a run from a sweep."""

from ...runs.run import Run
from ...runs.sweep import Sweep
from .run_view import RunView
from .sweep_view import SweepView
from .view import View


def view_of(submitted: Run | Sweep) -> View:
    return SweepView(submitted) if isinstance(submitted, Sweep) else RunView(submitted)
