"""An encrypted EFS file system that nodes in every zone can mount."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws
from pulumi.output import contains_unknowns

from ..component import Component, Tags, depending_on
from ..config.deployed import record_data
from ..iam.policies import document
from ..look_ups import once
from ..operations.safeguards import Safeguards
from ..vpc.network_settings import NetworkSettings, network_zones
from ..vpc.subnets import ByZone, Subnets, subnet_ids, with_zones

_NFS_PORT = 2049


class SharedFolder(Component):
    """An encrypted EFS file system with a mount target in each zone. Clients need TLS and an IAM role.

    Args:
        name: The prefix of the resources' names.
        vpc_id: The VPC of the subnets.
        subnets: The ids of the private subnets whose nodes may mount it, as a list or by zone.
        delete_data: Whether a destroy deletes the file system. By default it is kept.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        file_system_id: The file system's id. Whatever uses it also waits for the mount targets.
    """

    file_system_id: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        vpc_id: pulumi.Input[str],
        subnets: Subnets,
        delete_data: bool = False,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("SharedFolder", name, tags, opts, vpc_id=vpc_id, subnets=subnets, delete_data=delete_data)
        safeguards = safeguards or Safeguards()
        data_options = self.child(retain_on_delete=not delete_data)
        self.file_system = aws.efs.FileSystem(
            name,
            encrypted=True,
            kms_key_id=safeguards.kms_key,
            throughput_mode="elastic",
            tags={"Name": name},
            # Another key would make a new one, without the files.
            opts=self.child(retain_on_delete=not delete_data, protect=safeguards.protect, ignore_changes=["kmsKeyId"]),
        )
        if safeguards.protect:  # EFS has no guard against deletion, but its automatic backups outlive it.
            aws.efs.BackupPolicy(
                name, file_system_id=self.file_system.id, backup_policy={"status": "ENABLED"}, opts=self.child()
            )
        policy = aws.efs.FileSystemPolicy(
            name, file_system_id=self.file_system.id, policy=self.file_system.arn.apply(_tls_only), opts=data_options
        )
        fate = "delete" if delete_data else "keep"
        record_data(name, "file-system", self.file_system.id, self.child(), fate=fate)
        # Nodes are admitted by address, as those of an EFA pool have no security group of their own.
        ranges = subnet_ids(subnets).apply(
            lambda ids: [once(aws.ec2.get_subnet)(id=subnet, opts=self.lookup()).cidr_block for subnet in ids]
        )
        self.security_group = aws.ec2.SecurityGroup(
            name,
            vpc_id=vpc_id,
            description="NFS from the private subnets",
            ingress=[{"protocol": "tcp", "from_port": _NFS_PORT, "to_port": _NFS_PORT, "cidr_blocks": ranges}],
            opts=self.child(),
        )

        def once_mountable(by_zone: ByZone) -> pulumi.Output[str]:
            targets = [
                aws.efs.MountTarget(
                    f"{name}-{zone}",
                    file_system_id=self.file_system.id,
                    subnet_id=subnet,
                    security_groups=[self.security_group.id],
                    opts=self.child(delete_before_replace=True),  # A file system takes one for each zone.
                )
                for zone, subnet in by_zone.items()
            ]
            return depending_on(self.file_system.id, policy, *targets)

        def in_any_zone(given: Any) -> pulumi.Output[str]:
            """A target is named by its zone. While that is unknown, the preview shows one for each zone."""
            if not contains_unknowns(given):
                return with_zones(subnets, once_mountable, self.lookup())
            zones = network_zones(NetworkSettings(), self.lookup())
            return once_mountable(dict.fromkeys(zones, subnet_ids(subnets)[0]))

        if isinstance(subnets, Mapping):
            self.file_system_id = once_mountable(subnets)
        else:
            self.file_system_id = pulumi.Output.from_input(subnets).apply(in_any_zone, run_with_unknowns=True)
        self.register_outputs({"fileSystemId": self.file_system_id})


def _tls_only(arn: str) -> str:
    """Having any policy also ends EFS's default of admitting everyone: a client then needs a role that allows it."""
    insecure = {"Bool": {"aws:SecureTransport": "false"}}
    return document(
        [{"Effect": "Deny", "Principal": {"AWS": "*"}, "Action": "*", "Resource": arn, "Condition": insecure}]
    )
