"""Refuses a stack whose name on AWS is not its own: one that was renamed, or that someone else has deployed."""

from ..base.aws import FAILED_CALL, Aws
from ..errors import RankyardError
from ..outputs import outputs_parameter
from .state import State


def refuse_renamed(state: State, stack: str, renamed_from: str | None) -> None:
    """Resources are named after the stack, so all of them would be replaced."""
    if (deployed := state.published_as()) not in (None, stack) and not renamed_from:
        raise RankyardError(
            f"Stack {stack} was deployed as {deployed}, and under its new name everything would be replaced. "
            f"Set renamedFrom: {deployed} in its file, or rename it back."
        )


def refuse_anothers(aws: Aws, project: str, stack: str) -> None:
    """For a state that has published no outputs, so that any that AWS has under this name are someone else's."""
    parameter = outputs_parameter(project, stack)
    try:
        aws.client("ssm").get_parameter(Name=parameter)
    except FAILED_CALL:  # There is none. Pulumi explains any other failure better.
        return
    raise RankyardError(
        f"This account already has a stack {stack} of this project in {aws.region}, deployed from "
        "another Pulumi state. To share it, `pulumi login` to that state. For one of your own, run `rankyard stack "
        f"create NAME --like {stack}`. If it is gone, delete the SSM parameter {parameter}."
    )
