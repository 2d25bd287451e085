"""What all our components share: their type token, their children's parent, and tags on everything."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

Tags = Mapping[str, str]


class Component(pulumi.ComponentResource):
    """A component of type rankyard:index:KIND, which adds `tags` to every descendant that takes tags."""

    def __init__(self, kind: str, name: str, tags: Tags | None, opts: pulumi.ResourceOptions | None) -> None:
        self.tags = dict(tags or {})
        tagging = pulumi.ResourceOptions(transformations=[self._add_tags])
        super().__init__(f"rankyard:index:{kind}", name, None, pulumi.ResourceOptions.merge(opts, tagging))

    def child(self, **options: Any) -> pulumi.ResourceOptions:
        """Make the options for a resource that belongs to this component.

        Args:
            **options: More fields of `pulumi.ResourceOptions`.

        Returns:
            Those options, with this component as the parent.
        """
        return pulumi.ResourceOptions(parent=self, **options)

    def lookup(self) -> pulumi.InvokeOptions:
        """Return the options that make a look-up use this component's provider, and so its region."""
        return pulumi.InvokeOptions(parent=self)

    def _add_tags(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        # A group's tags are a list with propagation flags, and an S3 object takes only ten.
        if isinstance(args.resource, aws.autoscaling.Group | aws.s3.BucketObjectv2):
            return None
        if not self.tags or "tags" not in args.props:
            return None
        tags = self.tags | (args.props["tags"] or {})  # type: ignore[operator]
        return pulumi.ResourceTransformationResult({**args.props, "tags": tags}, args.opts)


def depending_on(value: pulumi.Output[str], *resources: pulumi.CustomResource) -> pulumi.Output[str]:
    """The same value, but whatever uses it is created after these resources and deleted before them."""
    urns = [resource.urn for resource in resources]
    return pulumi.Output.all(value, *urns).apply(lambda values: str(values[0]))
