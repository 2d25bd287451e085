"""The Lambda functions that reconcile a stack's runs and apply its retention, with what wakes them and their alarms."""

import functools
import json
from collections.abc import Callable, Sequence

import pulumi
import pulumi_aws as aws

from ...runner.bundle import CONTROLLER_HANDLER, RETENTION_HANDLER, controller_code
from ...runner.contract.control.plan import plans_folder
from ...runner.contract.control.retention import LONGEST_DELETING_SECONDS
from ...runner.outputs import ControllerOutputs, StackOutputs
from ..component import Component
from ..iam.controller_policy import controller_statements, retention_statements
from ..iam.policies import Account, Statement
from ..iam.role import Role
from ..local_files import as_asset
from .retention import RetentionSettings

TIMEOUT_SECONDS = 55  # A pass ends before the next minute's, and long before its claims expire.


class Controller(Component):
    def __init__(
        self,
        name: str,
        *,
        stack: pulumi.Output[StackOutputs],
        kms_keys: Sequence[pulumi.Input[str] | None],
        topic_arn: pulumi.Input[str] | None,
        tends_runs: bool,
        retention: RetentionSettings | None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Controller", name, None, opts, tends_runs=tends_runs, retention=retention)
        self._account, self._topic_arn = Account.look_up(self.lookup()), topic_arn
        self._stack, self._kms_keys = stack, list(kms_keys)
        code, sha256 = as_asset(controller_code(), "zip")
        self._code = aws.s3.BucketObjectv2(
            name,
            bucket=stack.apply(lambda known: known.bucket),
            key=f"stack/{pulumi.get_project()}/{pulumi.get_stack()}/controller/{sha256}.zip",
            source=code,
            opts=self.child(),
        )
        self._alarms: list[pulumi.Output[str]] = []
        functions = [self._tend_runs(name)] if tends_runs else []
        if retention:
            functions.append(self._expire(name.removesuffix("-controller") + "-retention", retention))
        self.outputs = pulumi.Output.all(function=functions[0].name, alarms=self._alarms).apply(
            lambda known: ControllerOutputs(**known)
        )
        self.register_outputs({"function": functions[0].name})

    def _tend_runs(self, name: str) -> aws.lambda_.Function:
        plans = self._stack.apply(lambda known: f"s3://{known.bucket}/{plans_folder(known.project, known.stack)}")
        function = self._function(
            name,
            "Tends rankyard's runs",
            CONTROLLER_HANDLER,
            controller_statements,
            variables={"RANKYARD_PLANS": plans},
            memory_mib=512,
            timeout=TIMEOUT_SECONDS,
        )
        self._wake(f"{name}-minute", function, schedule="rate(1 minute)")
        events = self._stack.apply(lambda known: _batch_events(known, self._account))
        self._wake(f"{name}-jobs", function, pattern=events)
        consequence = "Runs may not start in their turn, fall back, get Spot nodes again or be ended when they freeze."
        self._alarm(f"{name}-fails", function, f"The controller keeps failing. {consequence}", "Errors", 60, 5)
        asleep = f"The controller is not being run. {consequence} On a new stack this clears within minutes."
        self._alarm(f"{name}-sleeps", function, asleep, "Invocations", 600)
        return function

    def _expire(self, name: str, ages: RetentionSettings) -> aws.lambda_.Function:
        def plan(stack: StackOutputs) -> str:
            return json.dumps({"bucket": stack.bucket, "stack": f"{stack.project}/{stack.stack}"} | ages.model_dump())

        function = self._function(
            name,
            "Deletes what is past rankyard's retention",
            RETENTION_HANDLER,
            functools.partial(retention_statements, ages=ages),
            variables={"RANKYARD_RETENTION": self._stack.apply(plan)},
            memory_mib=2048,
            timeout=LONGEST_DELETING_SECONDS,
        )
        self._wake(name, function, schedule="rate(1 day)")
        self._alarm(f"{name}-fails", function, "The daily pass has failed, so old files may stay.", "Errors", 86400)
        return function

    def _function(
        self,
        name: str,
        description: str,
        handler: str,
        statements: Callable[..., list[Statement]],
        *,
        variables: dict[str, pulumi.Output[str]],
        memory_mib: int,
        timeout: int,
    ) -> aws.lambda_.Function:
        granted = pulumi.Output.all(stack=self._stack, kms_keys=self._kms_keys).apply(
            lambda known: statements(**known, account=self._account)
        )
        return aws.lambda_.Function(
            name,
            description=description,
            runtime="python3.13",
            s3_bucket=self._code.bucket,
            s3_key=self._code.key,
            handler=handler,
            role=Role(name, "lambda", statements=granted, opts=self.child()).arn,
            memory_size=memory_mib,
            timeout=timeout,
            environment={"variables": variables},
            logging_config={"log_format": "Text", "log_group": self._stack.apply(lambda known: known.log_group)},
            opts=self.child(),
        )

    def _wake(
        self,
        name: str,
        function: aws.lambda_.Function,
        *,
        schedule: str | None = None,
        pattern: pulumi.Output[str] | None = None,
    ) -> None:
        rule = aws.cloudwatch.EventRule(name, schedule_expression=schedule, event_pattern=pattern, opts=self.child())
        allowed = aws.lambda_.Permission(
            name,
            action="lambda:InvokeFunction",
            function=function.name,
            principal="events.amazonaws.com",
            source_arn=rule.arn,
            opts=self.child(),
        )
        aws.cloudwatch.EventTarget(
            name, rule=rule.name, target_id="controller", arn=function.arn, opts=self.child(depends_on=[allowed])
        )

    def _alarm(
        self, name: str, function: aws.lambda_.Function, description: str, metric: str, period: int, periods: int = 1
    ) -> None:
        """It goes off once there have been errors in each of the periods, or no invocation."""
        is_lack = metric == "Invocations"
        alarm = aws.cloudwatch.MetricAlarm(
            name,
            alarm_description=description,
            namespace="AWS/Lambda",
            metric_name=metric,
            dimensions={"FunctionName": function.name},
            statistic="Sum",
            period=period,
            evaluation_periods=periods,
            comparison_operator="LessThanThreshold" if is_lack else "GreaterThanOrEqualToThreshold",
            threshold=1,
            treat_missing_data="breaching" if is_lack else "notBreaching",
            alarm_actions=[self._topic_arn] if self._topic_arn else None,
            opts=self.child(),
        )
        self._alarms.append(alarm.name)


def _batch_events(stack: StackOutputs, account: Account) -> str:
    queues = sorted(account.arn("batch", f"job-queue/{pool.queue}") for pool in stack.pools.values())
    kinds = ["Batch Job State Change", "Batch Job Queue Blocked"]
    return json.dumps({"source": ["aws.batch"], "detail-type": kinds, "detail": {"jobQueue": queues}})
