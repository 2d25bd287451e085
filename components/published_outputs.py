"""StackOutputs, published so that submitting needs AWS credentials alone, and the policies for those who submit."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ..runner.outputs import (
    ClusterOutputs,
    NetworkOutputs,
    PoolOutputs,
    ServiceOutputs,
    StackOutputs,
    camel_key,
    outputs_parameter,
)
from .component import Component, Tags
from .config.errors import refuse
from .iam.policies import MOST_IN_POLICY, Account, Statement, document
from .iam.role_settings import RoleSettings
from .iam.user_policies import deleter_statements, image_builder_statements, operator_statements, submitter_statements
from .operations.alerts import Alerts
from .operations.controller import Controller
from .operations.dashboard import dashboard_body, dashboard_name
from .operations.limits import LimitSettings
from .operations.retention import RetentionSettings


class PublishedOutputs(Component):
    """Publishes a stack's outputs in its bucket, with their address in SSM, and creates the policies for its users.

    Given pools, it also creates the controller: the Lambda function that reconciles their runs. Given a
    cluster, it creates a CloudWatch dashboard.

    Args:
        name: The prefix of the resources' names.
        registry: The URL of the stack's ECR repository.
        bucket: The name of the stack's bucket.
        log_group: The name of the stack's log group.
        pools: Each pool's `BatchPool.outputs`, by the name that jobs use.
        default_pool: The pool of jobs that name none.
        secrets_prefix: How the names of the secrets that jobs may read begin.
        cluster: `Cluster.outputs`, if the stack has a cluster.
        service: `Service.outputs`, if the stack has a service; or those of several, by name.
        network: `Network.outputs`, for other stacks to use.
        kms_keys: The ARNs of the KMS keys that submitters need for S3, the stack's own first. None is skipped.
        limits: The default and the greatest `timeout` and `max_cost` of a run. Default: none.
        alerts: The stack's `Alerts`, if it has any.
        controller: Whether to create the controller. Spot, fallback, elastic runs, sweeps and notifications need it.
        retention: The ages past which the controller deletes things. Default: it deletes nothing.
        roles: The path of the policies, and the permissions boundary and the path of the controller's role.
        tags: Tags for every resource that takes them, and for every job.
        opts: Pulumi's resource options.

    Attributes:
        outputs: The whole `StackOutputs`.
        submitter_policy: The IAM policy for submitting, watching, cancelling and downloading runs.
        image_builder_policy: The further IAM policy for pushing images and running jobs on them.
        operator_policy: The further IAM policy for `rankyard service`, or None if there is no service.
        deleter_policy: The further IAM policy for `rankyard delete`.
    """

    outputs: pulumi.Output[StackOutputs]
    operator_policy: aws.iam.Policy | None = None

    def __init__(
        self,
        name: str,
        *,
        registry: pulumi.Input[str],
        bucket: pulumi.Input[str],
        log_group: pulumi.Input[str],
        pools: Mapping[str, pulumi.Input[PoolOutputs]],
        default_pool: pulumi.Input[str] | None = None,
        secrets_prefix: pulumi.Input[str] | None = None,
        cluster: pulumi.Input[ClusterOutputs | None] = None,
        service: pulumi.Input[ServiceOutputs | None] | Mapping[str, pulumi.Input[ServiceOutputs]] = None,
        network: pulumi.Input[NetworkOutputs] | None = None,
        kms_keys: Sequence[pulumi.Input[str] | None] = (),
        limits: LimitSettings | None = None,
        alerts: Alerts | None = None,
        controller: bool = True,
        retention: RetentionSettings | None = None,
        roles: RoleSettings | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("PublishedOutputs", name, tags, opts, roles, bucket=bucket, limits=limits, retention=retention)
        account = Account.look_up(self.lookup())
        project, stack = pulumi.get_project(), pulumi.get_stack()
        # The policies are derived from these outputs, and their own ARNs are then added to them.
        core = pulumi.Output.all(
            registry=registry,
            bucket=bucket,
            log_group=log_group,
            pools=dict(pools),
            default_pool=default_pool,
            secrets_prefix=secrets_prefix,
            tags=self.tags,
            alerts_topic_arn=alerts.topic_arn if alerts else None,
        ).apply(
            lambda known: StackOutputs(
                project=project,
                stack=stack,
                account=account.id,
                region=account.region,
                limits=(limits or LimitSettings()).outputs,
                **known,
            )
        )

        def policy(role: str, statements: pulumi.Output[list[Statement]]) -> aws.iam.Policy:
            text = statements.apply(lambda known: _within_limit(role, document(known)))
            return aws.iam.Policy(f"{name}-{role}", policy=text, opts=self.child())

        with_keys = pulumi.Output.all(core, list(kms_keys))
        self.submitter_policy = policy(
            "submitter", with_keys.apply(lambda known: submitter_statements(known[0], account, known[1]))
        )
        self.image_builder_policy = policy(
            "image-builder", core.apply(lambda known: image_builder_statements(known, account))
        )
        self.deleter_policy = policy("deleter", core.apply(lambda known: deleter_statements(known, account)))
        is_several = isinstance(service, Mapping)
        serving = pulumi.Output.all(
            cluster=cluster, service=None if is_several else service, services=service if is_several else {}
        )
        with_serving = pulumi.Output.all(core, serving).apply(lambda parts: parts[0].model_copy(update=parts[1]))
        if service is not None:
            with_key = pulumi.Output.all(with_serving, next(iter(kms_keys), None))
            self.operator_policy = policy(
                "operator", with_key.apply(lambda known: operator_statements(known[0], account, known[1]))
            )
        dashboard = None
        if cluster is not None:
            dashboard = aws.cloudwatch.Dashboard(
                name,
                dashboard_name=dashboard_name(project, stack, account.region),
                dashboard_body=with_serving.apply(dashboard_body),
                opts=self.child(),
            ).dashboard_name
        tending = None
        if retention and not controller:
            refuse(["retention is set, but that needs the controller. Remove controller: false."])
        if controller and (pools or retention):
            topic_arn = alerts.topic_arn if alerts else None
            tending = Controller(
                f"{name}-controller",
                stack=core,
                kms_keys=kms_keys,
                topic_arn=topic_arn,
                tends_runs=bool(pools),
                retention=retention,
                opts=self.child(),
            ).outputs
        rest = pulumi.Output.all(
            controller=tending,
            network=network,
            dashboard=dashboard,
            submitter_policy_arn=self.submitter_policy.arn,
            image_builder_policy_arn=self.image_builder_policy.arn,
            deleter_policy_arn=self.deleter_policy.arn,
            operator_policy_arn=self.operator_policy.arn if self.operator_policy else None,
        )
        self.outputs = pulumi.Output.all(with_serving, rest).apply(lambda parts: parts[0].model_copy(update=parts[1]))

        self.object = aws.s3.BucketObjectv2(
            name,
            bucket=bucket,
            key=f"stack/{project}/{stack}/outputs.json",  # A bucket may serve several stacks.
            content=self.outputs.apply(lambda known: known.model_dump_json(indent=2, exclude_none=True)),
            content_type="application/json",
            opts=self.child(),
        )
        self.parameter = aws.ssm.Parameter(
            name,
            name=outputs_parameter(project, stack),
            type="String",
            insecure_value=pulumi.Output.format("s3://{}/{}", self.object.bucket, self.object.key),
            opts=self.child(),
        )
        self.register_outputs({"address": self.parameter.insecure_value})

    def exports(self) -> dict[str, pulumi.Output[Any]]:
        """Split the outputs into values for `pulumi.export`.

        Returns:
            Each output by its camelCase key. With all exported, `pulumi stack output --json` prints the same
            `StackOutputs` as the bucket holds.
        """
        values = self.outputs.apply(lambda known: known.model_dump(mode="json", exclude_none=True))

        def value_of(key: str) -> pulumi.Output[Any]:
            return values.apply(lambda known: known.get(key))

        return {key: value_of(key) for key in map(camel_key, StackOutputs.model_fields)}


def _within_limit(role: str, text: str) -> str:
    if len(text) > MOST_IN_POLICY:
        refuse([f"The {role} policy has {len(text):,} characters, but IAM takes {MOST_IN_POLICY:,}. Remove a pool."])
    return text
