"""Finds a service of a target's stack."""

from dataclasses import dataclass

from ..base.aws import Aws
from ..errors import RankyardError, did_you_mean
from ..outputs import ServiceOutputs, StackOutputs
from ..target import Target


@dataclass(frozen=True)
class DeployedService:
    aws: Aws
    stack: StackOutputs
    outputs: ServiceOutputs
    name: str

    @classmethod
    def of(cls, target: Target, name: str | None = None) -> "DeployedService":
        """A stack's only service needs no name."""
        stack = target.stack_outputs
        if stack is None:
            raise RankyardError("The service belongs to a stack. Pass --stack NAME, or set RANKYARD_STACK.")
        services = stack.all_services
        if not services:
            raise RankyardError(
                f"Stack {stack.stack} has no service. Add `fleet: {{}}` and `service: {{}}` to its file, "
                f"and run `rankyard stack up {stack.stack}`."
            )
        name = name or (next(iter(services)) if len(services) == 1 else None)
        if name is None or name not in services:
            fault = f"has no service {name}" if name else "has several services, so name one with --service"
            raise RankyardError(f"Stack {stack.stack} {fault}. {did_you_mean(name or '', services)}")
        return cls(target.aws, stack, services[name], name)
