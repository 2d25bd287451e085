"""The SNS topic that tells people of trouble, and the budget that reports to it."""

from typing import Annotated, Any, Literal, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, model_validator

from ..component import Component, Tags, depending_on, merged_tags
from ..config.errors import refuse
from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, matching
from ..iam.policies import Account, document

TopicArn = Annotated[
    str,
    matching(
        r"arn:[\w-]+:sns:[\w-]+:\d{12}:[\w-]+", "a topic is a standard one, named like arn:aws:sns:REGION:ACCOUNT:NAME"
    ),
]
EmailAddress = Annotated[str, matching(r"[^@\s,;]+@[^@\s,;]+\.[^@\s,;]+", "an address looks like team@example.com")]
_STACK_TAG = "rankyard:stack"


class AlertSettings(ComponentSettings):
    """Configures where alerts go: a new SNS topic or your own, and the email addresses that it writes to."""

    topic_arn: OrOutput[TopicArn] | None = Field(
        None, description="Your own topic. It must let Budgets, CloudWatch and EventBridge publish. Default: a new one."
    )
    emails: list[EmailAddress] = Field([], description="Who is told. Each must confirm the first email from AWS.")


class BudgetSettings(ComponentSettings):
    """Configures a monthly budget. It only alerts, hours after the spending, and stops nothing."""

    dollars: float = Field(gt=0, description="Dollars a month. `budget: 500` says the same.")
    alert_at: list[Annotated[float, Field(gt=0)]] = Field(
        [80, 100], min_length=1, max_length=4, description="The percentages spent that alert. Default: 80 and 100."
    )
    scope: Literal["stack", "account"] = Field(
        "account",
        description=f"What it counts. `stack` is what has the tag {_STACK_TAG}, once you activate that in Billing.",
    )

    @model_validator(mode="before")
    @classmethod
    def _number_is_dollars(cls, value: Any) -> Any:
        return {"dollars": value} if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _alerts_differ(self) -> Self:
        if len(set(self.alert_at)) < len(self.alert_at):
            raise ValueError("alertAt has a percentage twice. Remove one")
        return self


def alert_problems(
    settings: AlertSettings, budget: BudgetSettings | None, opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    if not isinstance(settings.topic_arn, str):
        return []
    here, (region, account) = Account.look_up(opts), settings.topic_arn.split(":")[3:5]
    if region != here.region:
        fault = f"in {region}, but alarms reach only a topic in their own region, {here.region}"
    elif budget and account != here.id:
        fault = f"in account {account}, but a budget reaches only a topic in its own, {here.id}"
    else:
        return []
    return [f"alerts.topicArn is {fault}. Name one there, or leave it out for a new one."]


class Alerts(Component):
    """An SNS topic with email subscriptions, or your own topic, and perhaps a monthly budget that reports to it.

    Args:
        name: The prefix of the resources' names.
        settings: The topic and the addresses. Default: a new topic that nobody is subscribed to yet.
        budget: The budget. Default: none.
        tags: Tags for every resource that takes them. A budget for the stack counts by rankyard:stack among them.
        opts: Pulumi's resource options.

    Attributes:
        topic_arn: The topic, for `Service`. Whatever uses it also waits for its policy.
    """

    topic_arn: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: AlertSettings | None = None,
        *,
        budget: BudgetSettings | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Alerts", name, tags, opts, settings=settings, budget=budget)
        settings = settings or AlertSettings()
        refuse(alert_problems(settings, budget, self.lookup()))
        self.topic_arn = pulumi.Output.from_input(settings.topic_arn or self._create_topic(f"{name}-alerts"))
        for address in dict.fromkeys(settings.emails):
            aws.sns.TopicSubscription(
                f"{name}-{address}", topic=self.topic_arn, protocol="email", endpoint=address, opts=self.child()
            )
        if budget:
            self.budget = self._budget(name, budget)
        self.register_outputs({"topicArn": self.topic_arn})

    def _create_topic(self, name: str) -> pulumi.Output[str]:
        # Not encrypted: these services cannot use SNS's own key, and an alert holds only names and amounts.
        self.topic = aws.sns.Topic(name, opts=self.child())
        account = Account.look_up(self.lookup())
        text = self.topic.arn.apply(lambda arn: _publishers(arn, account))
        policy = aws.sns.TopicPolicy(name, arn=self.topic.arn, policy=text, opts=self.child())
        return depending_on(self.topic.arn, policy)

    def _budget(self, name: str, budget: BudgetSettings) -> aws.budgets.Budget:
        tags = merged_tags({_STACK_TAG: pulumi.get_stack()}, self.tags)
        tag = pulumi.Output.concat(f"user:{_STACK_TAG}$", tags[_STACK_TAG])
        if budget.scope == "stack":  # Only the account that pays can see or change that, so it cannot be checked.
            pulumi.log.warn(f"The budget counts nothing until {_STACK_TAG} is a cost allocation tag in Billing.", self)
        thresholds = [*(("ACTUAL", share) for share in budget.alert_at), ("FORECASTED", 100)]
        return aws.budgets.Budget(
            name,
            budget_type="COST",
            time_unit="MONTHLY",
            limit_amount=f"{budget.dollars:.2f}",
            limit_unit="USD",
            cost_types={"include_credit": False},  # Or it would be silent until the account's credits were gone.
            cost_filters=[{"name": "TagKeyValue", "values": [tag]}] if budget.scope == "stack" else None,
            notifications=[
                {
                    "notification_type": kind,
                    "comparison_operator": "GREATER_THAN",
                    "threshold": share,
                    "threshold_type": "PERCENTAGE",
                    "subscriber_sns_topic_arns": [self.topic_arn],
                }
                for kind, share in thresholds
            ],
            opts=self.child(),
        )


def _publishers(topic_arn: str, account: Account) -> str:
    def publish(service: str, **more: Any) -> dict[str, Any]:
        principal = {"Service": f"{service}.amazonaws.com"}
        return {"Sid": service, "Effect": "Allow", "Principal": principal, "Action": "sns:Publish", **more}

    ours = {"StringEquals": {"aws:SourceAccount": account.id}}
    return document(
        [
            publish("budgets", Resource=topic_arn, Condition=ours),
            publish("cloudwatch", Resource=topic_arn, Condition=ours),
            publish("events", Resource=topic_arn),  # EventBridge takes no condition in a topic's policy.
        ]
    )
