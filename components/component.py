"""What all our components share: their type token, their children's parent, and tags on everything."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

Tags = Mapping[str, str]


class Component(pulumi.ComponentResource):
    def __init__(self, kind: str, name: str, tags: Tags | None, opts: pulumi.ResourceOptions | None) -> None:
        self.tags = dict(tags or {})
        tagging = pulumi.ResourceOptions(transformations=[self._add_tags])
        super().__init__(f"rankyard:index:{kind}", name, None, pulumi.ResourceOptions.merge(opts, tagging))

    def child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, **options)

    def lookup(self) -> pulumi.InvokeOptions:
        """Options that make a look-up use this component's provider, and so its region."""
        return pulumi.InvokeOptions(parent=self)

    def _add_tags(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        # A group's tags are a list with propagation flags, and an S3 object takes only ten.
        special = isinstance(args.resource, aws.autoscaling.Group | aws.s3.BucketObjectv2)
        if special or not self.tags or "tags" not in args.props:
            return None
        tags = self.tags | (args.props["tags"] or {})  # type: ignore[operator]
        return pulumi.ResourceTransformationResult({**args.props, "tags": tags}, args.opts)


def after(value: pulumi.Output[str], *resources: pulumi.CustomResource) -> pulumi.Output[str]:
    """The same value, but whatever uses it is created after these resources and deleted before them."""
    return pulumi.Output.all(value, *(resource.urn for resource in resources)).apply(lambda values: str(values[0]))
