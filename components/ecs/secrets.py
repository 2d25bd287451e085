"""Secrets that a service's settings name, as secretsmanager:NAME, ssm:/NAME or an ARN."""

from collections.abc import Mapping

import pulumi
import pulumi_aws as aws

from ..iam.policies import Account
from ..look_ups import once


def secret_arn(reference: str, opts: pulumi.InvokeOptions) -> str:
    store, _, name = reference.partition(":")
    if store == "secretsmanager":  # Its ARN ends in random letters.
        return once(aws.secretsmanager.get_secret)(name=name, opts=opts).arn
    if store == "ssm":
        return Account.look_up(opts).arn("ssm", f"parameter/{name.lstrip('/')}")
    return reference


def secret_value(reference: str, opts: pulumi.InvokeOptions) -> pulumi.Output[str]:
    """For what takes the value and no reference. The state holds it encrypted."""
    arn = secret_arn(reference, opts)
    if arn.split(":")[2] == "ssm":
        name = reference.removeprefix("ssm:")
        return pulumi.Output.secret(once(aws.ssm.get_parameter)(name=name, opts=opts).value)
    return pulumi.Output.secret(once(aws.secretsmanager.get_secret_version)(secret_id=arn, opts=opts).secret_string)


def secret_problems(references: Mapping[str, object], opts: pulumi.InvokeOptions | None) -> list[str]:
    """`references` are by the keys that hold them."""
    found = []
    for key, reference in references.items():
        store, _, name = reference.partition(":") if isinstance(reference, str) else ("", "", "")
        if store == "secretsmanager":
            # The filter matches the start of a name.
            similar = once(aws.secretsmanager.get_secrets)(filters=[{"name": "name", "values": [name]}], opts=opts)
            if name not in (similar.names or []):
                found.append(f"{key} is {reference}, but there is no such secret. Create it first.")
    return found
