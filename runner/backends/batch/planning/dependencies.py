"""What the controller is to do around a run: hold it while it waits for others, and tell someone how it ended."""

from collections.abc import Sequence
from dataclasses import replace

from ....base.aws import Aws
from ....contract.control.notifications import TOPIC, WEBHOOK, webhook_prefix
from ....contract.job.secrets import parse_reference
from ....errors import RankyardError
from ....outputs import StackOutputs, require_current
from ...plan import Plan
from ...submission import Submission


def require_controller(outputs: StackOutputs, wanted: str) -> None:
    require_current(outputs)
    if not outputs.controller:
        raise RankyardError(
            f"{wanted} needs the stack's controller, which stack {outputs.stack} lacks. "
            "Remove controller: false from its settings."
        )


def recipients(notify: Sequence[str], aws: Aws, outputs: StackOutputs) -> list[str]:
    """The topic's ARN and the names of webhooks' secrets, as the controller takes them."""
    if notify:
        require_controller(outputs, "notify")
    return list(dict.fromkeys(_topic(outputs) if each == TOPIC else _secret(each, aws, outputs) for each in notify))


def _topic(outputs: StackOutputs) -> str:
    if not outputs.alerts_topic_arn:
        raise RankyardError(f"notify has topic, but stack {outputs.stack} has none. Add `alerts` to its settings.")
    return outputs.alerts_topic_arn


def _secret(given: str, aws: Aws, outputs: StackOutputs) -> str:
    if not outputs.secrets_prefix:
        raise RankyardError(f"A webhook's address is a secret, but stack {outputs.stack} has no secretsPrefix. Set it.")
    prefix = webhook_prefix(outputs.secrets_prefix)
    reference = parse_reference(text := f"ssm:/{prefix}" if given == WEBHOOK else given)
    if not reference or not reference.name.lstrip("/").startswith(prefix):
        raise RankyardError(
            f"notify has {text}, but the controller may read only secrets whose names start with {prefix}. "
            "Store the address under such a name."
        )
    if reference.service == "ssm" and not reference.region:  # Submitters may not ask after any other kind.
        named = [{"Key": "Name", "Option": "Equals", "Values": [reference.name]}]
        if not aws.pages("ssm", "describe_parameters", "Parameters", ParameterFilters=named):
            raise RankyardError(
                f"notify needs the webhook's address, but there is no parameter {reference.name}. Store it with: "
                f"aws ssm put-parameter --type SecureString --name {reference.name} --value https://..."
            )
    return text


def with_dependencies(plan: Plan, submission: Submission, notify: list[str]) -> Plan:
    assert plan.control
    sweep = submission.sweep.location if submission.sweep else None
    return replace(plan, control=replace(plan.control, after=submission.waits_for, sweep=sweep, notify=notify))
