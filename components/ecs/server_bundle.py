"""rankyard's server as it reaches a container: code and a spec in the bucket, and the command that starts them."""

import base64
import hashlib
import json
import re

import pulumi
import pulumi_aws as aws

from ...runner.bundle import bootstrap_command, own_code
from ...runner.contract.control.retention import RUN_ID
from ..component import Component

SPEC_FORMAT = 1
RUN_MODEL = rf"{RUN_ID}(/model|/checkpoints/step-\d+)?/?"


def model_address(model: str, bucket: str) -> str:
    """Turn a run's id, perhaps with a checkpoint after it, into its s3:// address. Anything else is left as it is."""
    return f"s3://{bucket}/runs/{model}" if re.fullmatch(RUN_MODEL, model) else model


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
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("ServerBundle", name, None, opts)
        self._bucket, self._prefix = bucket, prefix
        code = self._upload(f"{name}-code", pulumi.Output.from_input(own_code()), "tar.gz")
        spec = {
            "format": SPEC_FORMAT,
            "module": "rankyard.runner.serve",
            "code": code,
            "model": pulumi.Output.all(model, bucket).apply(lambda known: model_address(*known)),
            "task": task,
            "pooling": pooling,
            "port": port,
            "queue_url": queue_url,
            "results_prefix": results_prefix,
        }
        content = pulumi.Output.from_input(spec).apply(lambda known: json.dumps(known, sort_keys=True).encode())
        stored = self._upload(f"{name}-spec", content, "json")
        self.command = stored.apply(lambda known: bootstrap_command(known["address"], known["sha256"]))
        self.register_outputs({})

    def _upload(self, name: str, content: pulumi.Output[bytes], suffix: str) -> pulumi.Output[dict[str, str]]:
        sha256 = content.apply(lambda known: hashlib.sha256(known).hexdigest())
        stored = aws.s3.BucketObjectv2(
            name,
            bucket=self._bucket,
            key=pulumi.Output.concat(self._prefix, sha256, ".", suffix),
            content_base64=content.apply(lambda known: base64.b64encode(known).decode()),
            # Old tasks, and a rollback, still start from the bundle that this one replaces.
            opts=self.child(retain_on_delete=True),
        )
        return pulumi.Output.all(address=pulumi.Output.concat("s3://", stored.bucket, "/", stored.key), sha256=sha256)
