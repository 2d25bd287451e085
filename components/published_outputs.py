"""StackOutputs, published so that submitting needs AWS credentials alone, and the policies for those who submit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ..runner.contract import features
from ..runner.outputs import ClusterOutputs, PoolOutputs, ServiceOutputs, StackOutputs, camel_key, outputs_parameter
from .component import Component, Tags
from .iam.policies import Account, Statement, document
from .iam.user_policies import image_builder_statements, submitter_statements


class PublishedOutputs(Component):
    """Publishes a stack's outputs in its bucket, with their address in SSM, and creates the policies for its users.

    Args:
        name: The prefix of the resources' names.
        registry: The URL of the stack's ECR repository.
        bucket: The name of the stack's bucket.
        log_group: The name of the stack's log group.
        pools: Each pool's `BatchPool.outputs`, by the name that jobs use.
        default_pool: The pool of jobs that name none.
        secrets_prefix: How the names of the secrets that jobs may read begin.
        cluster: `Cluster.outputs`, if the stack has a cluster.
        service: `Service.outputs`, if the stack has a service.
        kms_keys: The ARNs of the KMS keys that submitters need for S3. None is skipped.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        outputs: The whole `StackOutputs`.
        submitter_policy: The IAM policy for submitting, watching, cancelling and downloading runs.
        image_builder_policy: The further IAM policy for pushing images and running jobs on them.
    """

    outputs: pulumi.Output[StackOutputs]

    def __init__(
        self,
        name: str,
        *,
        registry: pulumi.Input[str],
        bucket: pulumi.Input[str],
        log_group: pulumi.Input[str],
        pools: Mapping[str, pulumi.Input[PoolOutputs]],
        default_pool: str | None = None,
        secrets_prefix: str | None = None,
        cluster: pulumi.Input[ClusterOutputs | None] = None,
        service: pulumi.Input[ServiceOutputs | None] = None,
        kms_keys: Sequence[str | None] = (),
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("PublishedOutputs", name, tags, opts)
        account = Account.look_up(self.lookup())
        project, stack = pulumi.get_project(), pulumi.get_stack()
        # The policies are derived from these outputs, and their own ARNs are then added to them.
        core = pulumi.Output.all(registry=registry, bucket=bucket, log_group=log_group, pools=dict(pools)).apply(
            lambda known: StackOutputs(
                project=project,
                stack=stack,
                account=account.id,
                region=account.region,
                default_pool=default_pool,
                secrets_prefix=secrets_prefix,
                features=list(features.ALL),
                **known,
            )
        )

        def policy(role: str, statements: Callable[[StackOutputs], list[Statement]]) -> aws.iam.Policy:
            text = core.apply(lambda known: document(statements(known)))
            return aws.iam.Policy(f"{name}-{role}", policy=text, opts=self.child())

        self.submitter_policy = policy("submitter", lambda known: submitter_statements(known, account, kms_keys))
        self.image_builder_policy = policy("image-builder", lambda known: image_builder_statements(known, account))
        rest = pulumi.Output.all(
            cluster=cluster,
            service=service,
            submitter_policy_arn=self.submitter_policy.arn,
            image_builder_policy_arn=self.image_builder_policy.arn,
        )
        self.outputs = pulumi.Output.all(core, rest).apply(lambda parts: parts[0].model_copy(update=parts[1]))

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
