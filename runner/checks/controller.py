"""Whether the stack's controller is at work, going by its alarms."""

from typing import Any

from ..base.aws import Aws
from ..base.clock import aws_time
from ..outputs import ControllerOutputs
from .findings import Finding


def _is_raised(alarm: dict[str, Any]) -> bool:
    """The one for missing invocations starts out raised, as there were none before the stack was made."""
    age = aws_time() - alarm["AlarmConfigurationUpdatedTimestamp"].timestamp()
    return bool(alarm["StateValue"] == "ALARM" and (alarm["MetricName"] != "Invocations" or age > alarm["Period"]))


def check_controller(aws: Aws, controller: ControllerOutputs, log_group: str) -> Finding:
    alarms = aws.pages("cloudwatch", "describe_alarms", "MetricAlarms", AlarmNames=controller.alarms)
    if len(alarms) < len(controller.alarms):
        return Finding(
            "Controller", "warn", "One of its alarms has been deleted.", "Run `pulumi up --refresh --stack STACK`."
        )
    if raised := [alarm["AlarmDescription"] for alarm in alarms if _is_raised(alarm)]:
        remedy = f"Look for {controller.function} among the streams of the log group {log_group}."
        return Finding("Controller", "warn", " ".join(raised), remedy)  # Plain jobs run all the same.
    return Finding("Controller", "pass", f"{controller.function} has raised no alarm.")
