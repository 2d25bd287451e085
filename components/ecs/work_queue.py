"""The service's SQS queue: a new one with a dead-letter queue, or the user's."""

import json
from typing import Annotated, Any, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, model_validator

from ..component import Component, Tags
from ..config.deployed import fate_of, record_data, would_be_deleted
from ..config.errors import refuse
from ..config.inputs import OrOutput, is_known
from ..config.settings import ComponentSettings, Seconds, matching
from ..iam.policies import deny_everyone, document, tls_only
from ..look_ups import once
from ..operations.safeguards import Safeguards

QueueName = Annotated[
    str, matching(r"[\w-]{1,80}|[\w-]{1,75}\.fifo", "a queue is given by its name, not its URL or ARN, like requests")
]
_DAY = 86400


class QueueSettings(ComponentSettings):
    """Configures the SQS queue that the service takes requests from: a new one, or one that exists."""

    name: OrOutput[QueueName] | None = Field(None, description="The queue's name. Default: a unique one.")
    existing: bool = Field(False, description="Use the queue of that name as it is, and never delete it.")
    visibility_timeout: Seconds = Field(
        60, ge=3, le=43200, description="How soon the messages of a task that died come back. Live tasks extend it."
    )
    attempts: int = Field(5, ge=1, le=1000, description="Deliveries before a message goes to the dead-letter queue.")

    @model_validator(mode="after")
    def _is_new_or_existing(self) -> Self:
        if self.existing and not self.name:
            raise ValueError("existing is true, but there is no name. Add the queue's name")
        if self.existing and self.model_fields_set & {"visibility_timeout", "attempts"}:
            raise ValueError("an existing queue keeps its own visibilityTimeout and attempts. Remove them here")
        if not self.existing and isinstance(self.name, str) and self.name.endswith(".fifo"):
            raise ValueError(f"name is {self.name}, but a new queue is a standard one. Drop .fifo, or set existing")
        return self


def queue_problems(settings: QueueSettings, key: str, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if not settings.existing or not is_known(settings.name):
        return []
    urls = once(aws.sqs.get_queues)(queue_name_prefix=settings.name, opts=opts).queue_urls or []
    if any(url.endswith(f"/{settings.name}") for url in urls):
        return []
    return [f"{key}.name is {settings.name}, but this account has no such queue in this region. Check the name."]


class WorkQueue(Component):
    """An encrypted, TLS-only SQS queue with a dead-letter queue, or your own queue, which is only looked up.

    Args:
        name: The prefix of the resources' names.
        settings: Which queue to use, and how it retries. Default: a new one with a unique name.
        delete_data: Whether a destroy deletes the queues that this component created, with their messages. By default
            they are kept.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        name: The queue's name.
        url: The queue's URL.
        arn: The queue's ARN.
        dead_letter_url: The dead-letter queue's URL, or None for your own queue.

    Raises:
        SettingsError: The settings name an existing queue, but there is none of that name.
    """

    name: pulumi.Output[str]
    url: pulumi.Output[str]
    arn: pulumi.Output[str]
    dead_letter_url: pulumi.Output[str] | None = None

    def __init__(
        self,
        name: str,
        settings: QueueSettings | None = None,
        *,
        delete_data: bool = False,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("WorkQueue", name, tags, opts, settings=settings, delete_data=delete_data)
        settings = settings or QueueSettings()
        refuse(queue_problems(settings, "queue", self.lookup()))
        fate = fate_of(existing=settings.existing, delete_data=delete_data)
        # One that is being handed over stays in the program for this one update, which marks it to be kept.
        if settings.existing and not would_be_deleted("queue", settings.name, self.lookup()):
            found = aws.sqs.get_queue_output(name=settings.name, opts=self.lookup())
            self.name, self.url, self.arn = found.name, found.url, found.arn
        else:
            self._create(name, settings, safeguards or Safeguards(), is_kept=fate != "delete")
        record_data(name, "queue", self.name, self.child(), given_name=settings.name, fate=fate, component=name)
        self.register_outputs({"url": self.url})

    def _create(self, name: str, settings: QueueSettings, safeguards: Safeguards, *, is_kept: bool) -> None:
        guards = [deny_everyone(["sqs:DeleteQueue", "sqs:PurgeQueue"], ["*"])] if safeguards.protect else []
        safe: dict[str, Any] = {
            "policy": document([tls_only("sqs", ["*"]), *guards]),  # In a queue's policy, * is that queue.
            "kms_master_key_id": safeguards.kms_key,
            "sqs_managed_sse_enabled": None if safeguards.kms_key else True,
        }
        # A message keeps its age when it moves, so the dead-letter queue must keep it longer.
        self.dead_letters = aws.sqs.Queue(
            f"{name}-dead-letters",
            message_retention_seconds=14 * _DAY,
            **safe,
            opts=self.child(retain_on_delete=is_kept, protect=safeguards.protect),
        )
        self.queue = aws.sqs.Queue(
            name,
            name=settings.name,
            message_retention_seconds=4 * _DAY,
            max_message_size=1024**2,
            visibility_timeout_seconds=settings.visibility_timeout,
            **safe,
            redrive_policy=self.dead_letters.arn.apply(
                lambda arn: json.dumps(
                    {"deadLetterTargetArn": arn, "maxReceiveCount": settings.attempts}, separators=(",", ":")
                )
            ),
            opts=self.child(
                retain_on_delete=is_kept,
                protect=safeguards.protect,
                # The settings of an existing queue cannot give these, so they would go back to their defaults.
                ignore_changes=["visibilityTimeoutSeconds", "redrivePolicy"] if settings.existing else None,
            ),
        )
        self.name, self.url, self.arn = self.queue.name, self.queue.url, self.queue.arn
        self.dead_letter_url = self.dead_letters.url
