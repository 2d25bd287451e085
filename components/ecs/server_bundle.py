"""rankyard's server as it reaches a container: code and a spec in the bucket, and the command that starts them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from ...runner.bundle import bootstrap_command, own_code
from ..component import Component
from ..local_files import as_asset
from .served_model import model_address

SPEC_FORMAT = 1


class ServerBundle(Component):
    """Uploads the server's code and spec, and gives the `command` that starts them.

    The command holds the spec's hash, so another model or release makes another task definition.
    """

    def __init__(
        self,
        name: str,
        *,
        bucket: pulumi.Input[str],
        prefix: str,
        model: pulumi.Input[str],
        task: str | None,
        pooling: str | None,
        port: int,
        queue_url: pulumi.Input[str] | None,
        results_prefix: pulumi.Input[str] | None,
        options: Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("ServerBundle", name, None, opts, model=model, task=task, pooling=pooling)
        self._bucket, self._prefix = bucket, prefix
        asset, sha256 = as_asset(own_code(), "tar.gz")
        spec = {
            "format": SPEC_FORMAT,
            "module": "rankyard.runner.serve",
            "code": self._upload(f"{name}-code", sha256, "tar.gz", source=asset),
            "model": pulumi.Output.all(model, bucket).apply(lambda known: model_address(*known)),
            "task": task,
            "pooling": pooling,
            "options": dict(options or {}),
            "port": port,
            "queue_url": queue_url,
            "results_prefix": results_prefix,
        }
        text = pulumi.Output.json_dumps(spec, sort_keys=True)
        digest = text.apply(lambda known: hashlib.sha256(known.encode()).hexdigest())
        stored = self._upload(f"{name}-spec", digest, "json", content=text)
        self.command = stored.apply(lambda known: bootstrap_command(known["address"], known["sha256"]))
        self.register_outputs({})

    def _upload(self, name: str, sha256: pulumi.Input[str], suffix: str, **body: Any) -> pulumi.Output[dict[str, str]]:
        stored = aws.s3.BucketObjectv2(
            name,
            bucket=self._bucket,
            key=pulumi.Output.concat(self._prefix, sha256, ".", suffix),
            **body,
            # Old tasks, and a rollback, still start from the bundle that this one replaces.
            opts=self.child(retain_on_delete=True),
        )
        return pulumi.Output.all(address=pulumi.Output.concat("s3://", stored.bucket, "/", stored.key), sha256=sha256)
