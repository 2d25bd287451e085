"""Preview, deploy and destroy a stack from Python, with the same program and configuration as `pulumi up`."""

from importlib.util import find_spec

from ..errors import missing_extra

if not all(find_spec(package) for package in ("pulumi", "pulumi_aws", "pulumi_docker")):
    raise missing_extra("infra", "Working with stacks")

from .changes import Change
from .idle_cost import Cost
from .listing import StackSummary, list_stacks
from .scaffold import init_project, update_project
from .service_versions import deploy_model
from .stack import Stack
from .state import Kept

__all__ = [
    "Change",
    "Cost",
    "Kept",
    "Stack",
    "StackSummary",
    "deploy_model",
    "init_project",
    "list_stacks",
    "update_project",
]
