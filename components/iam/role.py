"""An IAM role with its policies."""

import hashlib
from collections.abc import Sequence

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags, depending_on
from ..config.inputs import when_known
from .policies import Statement, document


class Role(Component):
    """A role for `service`, such as ec2. Whatever uses `arn` or `name` waits for the policies too."""

    def __init__(
        self,
        name: str,
        service: str,
        *,
        statements: pulumi.Input[Sequence[Statement]] | None = None,
        policy_arns: Sequence[pulumi.Input[str]] = (),
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Role", name, tags, opts, service=service)
        trust = {"Effect": "Allow", "Principal": {"Service": f"{service}.amazonaws.com"}, "Action": "sts:AssumeRole"}
        self.role = aws.iam.Role(name, assume_role_policy=document([trust]), opts=self.child())
        policies: list[pulumi.CustomResource] = []
        if statements is not None:
            policy = pulumi.Output.from_input(statements).apply(document)
            policies.append(aws.iam.RolePolicy(name, role=self.role.name, policy=policy, opts=self.child()))

        # Each is named by its policy, and not by its place, so that removing one detaches no other.
        def attach(arn: str, aliases: list[pulumi.Alias]) -> pulumi.CustomResource:
            label = hashlib.sha256(arn.encode()).hexdigest()[:8]
            return aws.iam.RolePolicyAttachment(
                f"{name}-{label}", role=self.role.name, policy_arn=arn, opts=self.child(aliases=aliases)
            )

        given = list(dict.fromkeys(policy_arns))
        plain = [arn for arn in given if isinstance(arn, str)]
        policies += [attach(arn, []) for arn in plain]

        def attach_the_rest(arns: list[str]) -> pulumi.Output[str]:
            places = {arn: n for n, arn in enumerate(arns) if arn not in plain}
            rest = [attach(arn, [pulumi.Alias(name=f"{name}-policy-{n}")]) for arn, n in places.items()]
            return depending_on(self.role.name, *policies, *rest)

        self.name: pulumi.Output[str] = when_known(given, attach_the_rest)
        self.arn = pulumi.Output.all(self.role.arn, self.name).apply(lambda both: str(both[0]))
        self.register_outputs({"arn": self.arn})
