"""What all our components share: their type token, their children's parent, and what every descendant gets."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from .config.inputs import as_inputs
from .iam.role_settings import RoleSettings
from .look_ups import once

Tags = pulumi.Input[Mapping[str, pulumi.Input[str]]]


class Component(pulumi.ComponentResource):
    """A component of type rankyard:index:KIND, which applies `tags` and `roles` to every descendant that takes them.

    Its `inputs` go into the state, for previews and policy packs. Its children wait for them, so an image is not one.
    """

    def __init__(
        self,
        kind: str,
        name: str,
        tags: Tags | None,
        opts: pulumi.ResourceOptions | None,
        roles: RoleSettings | None = None,
        **inputs: Any,
    ) -> None:
        self._tags, self._roles = tags or {}, roles or RoleSettings()
        ours = pulumi.ResourceOptions(transformations=[self._add_tags, self._bound_roles])
        props = as_inputs(inputs | {"tags": tags})
        super().__init__(f"rankyard:index:{kind}", name, props, pulumi.ResourceOptions.merge(opts, ours))
        for key in props:  # Pulumi has made an attribute of each, which would never get a value.
            vars(self).pop(key, None)
        self.tags = self._tags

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

    def _launch_tags(self) -> pulumi.Output[dict[str, str]]:
        """For instances and volumes. AWS makes those, so the provider's default tags would not reach them."""
        return merged_tags(once(aws.get_default_tags)(opts=self.lookup()).tags, self._tags)

    def _volume_tags(self) -> pulumi.Output[Any]:
        """A launch template's `tag_specifications`."""
        return self._launch_tags().apply(lambda tags: [{"resource_type": "volume", "tags": tags}] if tags else None)

    def _bound_roles(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not isinstance(args.resource, aws.iam.Role | aws.iam.InstanceProfile | aws.iam.Policy):
            return None
        added = {"path": self._roles.role_path}
        if isinstance(args.resource, aws.iam.Role):
            added["permissions_boundary"] = self._roles.permissions_boundary
        given = {key: value for key, value in added.items() if value is not None}
        return pulumi.ResourceTransformationResult({**args.props, **given}, args.opts)

    def _add_tags(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        # A group's tags are a list with propagation flags, and an S3 object takes only ten.
        if isinstance(args.resource, aws.autoscaling.Group | aws.s3.BucketObjectv2):
            return None
        if not self._tags or "tags" not in args.props or not isinstance(args.resource, pulumi.CustomResource):
            return None
        tags = merged_tags(self._tags, args.props["tags"])
        return pulumi.ResourceTransformationResult({**args.props, "tags": tags}, args.opts)


def merged_tags(*layers: Tags | None) -> pulumi.Output[dict[str, str]]:
    """The later take precedence."""
    return pulumi.Output.all(*layers).apply(lambda known: {k: v for each in known for k, v in (each or {}).items()})


def depending_on(value: pulumi.Output[str], *resources: pulumi.CustomResource) -> pulumi.Output[str]:
    """The same value, but whatever uses it is created after these resources and deleted before them."""
    urns = [resource.urn for resource in resources]
    return pulumi.Output.all(value, *urns).apply(lambda values: str(values[0]))
