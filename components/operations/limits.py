"""The stack's limits on one run. They are published in its outputs, and the client applies them."""

from typing import Self

from pydantic import Field, model_validator

from ...runner.outputs import RunLimit, RunLimits
from ..config.settings import ComponentSettings, Seconds


class _Bounds(ComponentSettings):
    default: float | None
    max: float | None

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        if self.default and self.max and self.default > self.max:
            raise ValueError("default is above max, so every run that names none would be refused. Lower it")
        return self


class TimeoutLimits(_Bounds):
    """Configures how long one run may take."""

    default: Seconds | None = Field(None, ge=60, description="The `timeout` of a run that names none. Default: `max`.")
    max: Seconds | None = Field(None, ge=60, description="The longest `timeout` that a run may ask for.")


class CostLimits(_Bounds):
    """Configures how many dollars one run may cost."""

    default: float | None = Field(None, gt=0, description="The `max_cost` of a run that names none. Default: `max`.")
    max: float | None = Field(None, gt=0, description="The greatest `max_cost` that a run may ask for.")


class LimitSettings(ComponentSettings):
    """Configures a default and a greatest `timeout` and `max_cost` for each run on the stack."""

    timeout: TimeoutLimits = Field(TimeoutLimits(), description="How long one run may take.")
    max_cost: CostLimits = Field(CostLimits(), description="How many dollars one run may cost.")

    @property
    def outputs(self) -> RunLimits:
        """The limits as clients read them."""
        return RunLimits(
            timeout=RunLimit(default=self.timeout.default or self.timeout.max, max=self.timeout.max),
            max_cost=RunLimit(default=self.max_cost.default or self.max_cost.max, max=self.max_cost.max),
        )
