"""How many tasks a service runs: by its queue, by its requests, and by the time of day."""

from itertools import pairwise
from typing import Annotated, Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from ..config.settings import ComponentSettings, Seconds, matching

_DAY = "(MON|TUE|WED|THU|FRI|SAT|SUN)"
TimeOfDay = Annotated[str, matching(r"([01]?\d|2[0-3]):[0-5]\d", 'a time has hours and minutes, like "20:00"')]
Days = Annotated[str, matching(rf"{_DAY}([-,]{_DAY})*", "days are written like MON-FRI or SAT,SUN")]


class Step(ComponentSettings):
    """One step of `ScalingSettings`: how many tasks run once the queue holds so many messages."""

    messages: int = Field(ge=0, description="From this many messages, waiting plus in flight.")
    tasks: int = Field(ge=0, le=5000, description="Run this many tasks.")


class ScheduleEntry(ComponentSettings):
    """One entry of a schedule: the bounds on the task count from a time of day, until the next entry."""

    at: TimeOfDay = Field(description="The time of day, like `20:00`.")
    days: Days | None = Field(None, description="Like `MON-FRI` or `SAT,SUN`. Default: every day.")
    min_tasks: int | None = Field(None, ge=0, le=5000, description="Default: the usual, or `maxTasks` if that is less.")
    max_tasks: int | None = Field(None, ge=0, le=5000, description="0 stops the service. Default: the usual.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        _require_range(self.min_tasks, self.max_tasks)
        return self


def _require_range(least: int | None, most: int | None) -> None:
    if least is not None and most is not None and least > most:
        raise ValueError(f"minTasks is {least}, but maxTasks is {most}. Raise that")


class ScalingSettings(ComponentSettings):
    """Configures how the service's task count follows its queue or its requests, and the time of day."""

    # A policy takes 20 steps, and the first of ours has a policy to itself.
    steps: list[Step] = Field(
        [], min_length=2, max_length=21, description="Task counts by the queue's messages, the first from 0."
    )
    requests_per_minute: int | None = Field(
        None, ge=1, description="Instead of `steps`: the HTTP requests that one task should get."
    )
    min_tasks: int = Field(1, ge=0, le=5000, description="Without `steps`: the fewest tasks.")
    max_tasks: int | None = Field(None, ge=1, le=5000, description="Without `steps`: the most. Default: `minTasks`.")
    cooldown: Seconds = Field(300, ge=0, description="The least time between two steps down.")
    schedule: list[ScheduleEntry] = Field(
        [], min_length=2, max_length=20, description="Times at which the bounds change. An edit counts from the next."
    )
    timezone: str = Field("UTC", description="The schedule's, like Europe/Berlin.")

    def bounds(self, entry: ScheduleEntry | None = None) -> tuple[int, int]:
        """Give the fewest and the most tasks: the usual, or those from an entry of the schedule on."""
        least, most = self.min_tasks, self.max_tasks or self.min_tasks
        if self.steps:
            least, most = self.steps[0].tasks, self.steps[-1].tasks
        if entry and entry.max_tasks is not None:
            least, most = min(least, entry.max_tasks), entry.max_tasks
        if entry and entry.min_tasks is not None:
            least, most = entry.min_tasks, max(most, entry.min_tasks)
        return least, most

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        _require_range(self.min_tasks, self.max_tasks)
        if not (self.steps or self.requests_per_minute or self.schedule):
            raise ValueError("it gives nothing to scale by. Add steps, requestsPerMinute or schedule")
        if self.steps and self.model_fields_set & {"requests_per_minute", "min_tasks", "max_tasks"}:
            raise ValueError("steps set the count. Remove them, or requestsPerMinute, minTasks and maxTasks")
        if self.requests_per_minute and not 0 < self.min_tasks < (self.max_tasks or 0):
            raise ValueError("requestsPerMinute needs a task to count at, and room. Set 1 <= minTasks < maxTasks")
        if not (self.steps or self.requests_per_minute) and self.bounds()[0] != self.bounds()[1]:
            raise ValueError("nothing would move the count from minTasks to maxTasks. Add requestsPerMinute")
        if len({(entry.at.zfill(5), entry.days) for entry in self.schedule}) < len(self.schedule):
            raise ValueError("schedule has two entries for one time. Remove one")
        return self

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError("there is no such time zone. Write it like Europe/Berlin")
        return name

    @field_validator("steps")
    @classmethod
    def _cover_every_count_once(cls, steps: list[Step]) -> list[Step]:
        steps = sorted(steps, key=lambda step: step.messages)
        if steps[0].messages:
            raise ValueError(f"no step covers fewer than {steps[0].messages} messages. Add one with messages: 0")
        for lower, higher in pairwise(steps):
            if lower.messages == higher.messages:
                raise ValueError(f"two steps start at {lower.messages} messages. Remove one")
            if lower.tasks >= higher.tasks:
                raise ValueError(
                    f"the step at {higher.messages} messages must add tasks. Give it more than {lower.tasks}"
                )
        if steps[0].tasks == 0 and steps[1].messages > 1:
            raise ValueError(
                f"{steps[1].messages - 1} messages would wait for ever with no task. Add a step at messages: 1"
            )
        return steps
