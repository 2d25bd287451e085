"""What a company may demand of every IAM role."""

from typing import Annotated

from pydantic import Field

from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, PolicyArn, matching

RolePath = Annotated[
    str, matching(r"/([\w+=,.@/-]{1,510}/)?", "a path starts and ends with a slash. Write it like /ml/")
]


class RoleSettings(ComponentSettings):
    """Configures every IAM role that is made. A stack's settings are one of these."""

    permissions_boundary: OrOutput[PolicyArn] | None = Field(
        None, description="The ARN of the policy that bounds every role."
    )
    role_path: OrOutput[RolePath] | None = Field(
        None, description="The IAM path of every role, instance profile and policy. A change replaces them."
    )
