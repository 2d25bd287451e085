"""What the stack's last deploy left in SSM and S3. A program cannot read its own state, so it goes by this."""

import re
from typing import Literal

import pulumi
import pulumi_aws as aws
from pydantic import BaseModel

from ...runner.outputs import StackOutputs, outputs_parameter
from ..look_ups import once, reason_of
from .compatibility import unrecorded_queue

Kind = Literal["bucket", "repository", "file-system", "queue", "key"]
Fate = Literal["delete", "keep", "existing"]


class DataRecord(BaseModel):
    """One store of data that the stack uses."""

    kind: Kind
    name: str
    given_name: str | None = None  # The settings' own. None if Pulumi chose it.
    # What Pulumi does to it once the program no longer has it. None if that is unknown.
    fate: Fate | None = None
    kms_key: str | None = None
    component: str | None = None  # A queue's, since a program may have others beside its service's.


def fate_of(*, existing: bool, delete_data: bool) -> Fate:
    return "existing" if existing else "delete" if delete_data else "keep"


def _parameters(folder: str, opts: pulumi.InvokeOptions | None) -> dict[str, str]:
    found = once(aws.ssm.get_parameters_by_path)(path=folder, opts=opts)
    return dict(zip(found.names or [], found.values or [], strict=True))


def _outputs_parameter() -> str:
    return outputs_parameter(pulumi.get_project(), pulumi.get_stack())


def _data_folder() -> str:
    return _outputs_parameter().removesuffix("outputs") + "data"


def deployed_outputs(opts: pulumi.InvokeOptions | None = None) -> StackOutputs | None:
    """None before the first deploy, and if someone has deleted them."""
    name = _outputs_parameter()
    if not (address := _parameters(name.rpartition("/")[0], opts).get(name)):
        return None
    bucket, _, key = address.removeprefix("s3://").partition("/")
    try:
        return StackOutputs.model_validate_json(once(aws.s3.get_object)(bucket=bucket, key=key, opts=opts).body)
    except Exception as error:  # A failed look-up has no narrower type.
        pulumi.log.warn(f"The last deploy's outputs, {address}, cannot be read: {reason_of(error)}")
        return None


def data_records(opts: pulumi.InvokeOptions | None = None) -> list[DataRecord]:
    records = [DataRecord.model_validate_json(value) for value in _parameters(_data_folder(), opts).values()]
    if all(each.kind != "queue" for each in records) and (outputs := deployed_outputs(opts)):
        records += map(DataRecord.model_validate, unrecorded_queue(outputs))
    return records


def would_be_deleted(kind: Kind, name: pulumi.Input[str] | None, opts: pulumi.InvokeOptions | None) -> bool:
    """Whether this is a store of the stack's own, which Pulumi would delete if the program let go of it now."""
    return any((each.kind, each.name, each.fate) == (kind, name, "delete") for each in data_records(opts))


def is_claimed(kind: Kind, given_name: str) -> bool:
    return f"{kind} {given_name}" in _parameters(f"{_data_folder()}/names", None).values()


def claim_name(
    name: str, kind: Kind, given_name: pulumi.Input[str] | None, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """Note a store's name before it is made, so that after a failed deploy it is not taken for someone else's."""
    if given_name is None:
        return []
    claim = aws.ssm.Parameter(
        f"{name}-{kind}-name",
        name=f"{_data_folder()}/names/{_label(name, kind)}",
        type="String",
        description="Tells the next deploy that this name is the stack's own",
        insecure_value=pulumi.Output.concat(kind, " ", given_name),
        opts=opts,
    )
    return [claim]


def _label(name: str, kind: Kind) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '-', name)}-{kind}"


def record_data(
    name: str, kind: Kind, store: pulumi.Input[str], opts: pulumi.ResourceOptions, **facts: pulumi.Input[str] | None
) -> None:
    """Write a `DataRecord`. `store` is the name from the store's resource, so the record changes only after that."""
    record = pulumi.Output.all(name=store, **facts).apply(lambda known: DataRecord(kind=kind, **known))
    aws.ssm.Parameter(
        f"{name}-{kind}",
        name=f"{_data_folder()}/{_label(name, kind)}",
        type="String",
        description="Lets the next deploy refuse an edit that would lose this data",
        insecure_value=record.apply(lambda known: known.model_dump_json(exclude_none=True)),
        opts=opts,
    )
