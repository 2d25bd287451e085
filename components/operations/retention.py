"""How long a stack keeps what its runs and its service leave in the bucket."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ..config.settings import ComponentSettings, Seconds


def _at_least_a_day(seconds: int) -> int:
    if seconds < 86400:
        raise ValueError("an age is at least a day, and a bare number is seconds. Write it like 30d")
    return seconds


Age = Annotated[Seconds, AfterValidator(_at_least_a_day)]


class RetentionSettings(ComponentSettings):
    """Configures the ages past which the controller deletes things, unless a kept run or the service refers to them."""

    checkpoints: Age | None = Field(None, description="A finished run's checkpoints, but for its last weights.")
    runs: Age | None = Field(None, description="A finished run's whole folder, with its model.")
    blobs: Age | None = Field(None, description="Uploaded code and inputs.")
    prepared: Age | None = Field(None, description="Prepared data.")
    results: Age | None = Field(None, description="The service's answers to queued requests.")

    @model_validator(mode="after")
    def _gives_an_age(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("it gives no age, so nothing would be deleted. Add one, like checkpoints: 14d")
        return self
