"""Copies whole files to and from S3, and chooses which of boto3's two transfer clients does it.

The classic one is written in Python, which holds it to some 300 MB/s on any link. That of the package awscrt can
fill the link. But it ignores the client's endpoint, certificates and proxy, and has errors of its own. So only a node's
downloads use it, and only from S3's usual address.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_USUAL_ENDPOINT = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?")
_OWN_NETWORK = ("AWS_CA_BUNDLE", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_LEAST_MEMORY_BYTES = 6 << 30  # CRT's buffers take up to 2 GiB, and more only on instances with far more.
_say_of_crt: Callable[[str], None] | None = None  # Set while this process may use CRT.


def prefer_crt(memory_bytes: float, say: Callable[[str], None]) -> None:
    """Let this process download with CRT, if that is installed and the node has the memory."""
    global _say_of_crt
    _say_of_crt = say if memory_bytes >= _LEAST_MEMORY_BYTES else None


def _suits_crt(client: Any) -> bool:
    from botocore.compat import HAS_CRT

    is_usual = _USUAL_ENDPOINT.fullmatch(client.meta.endpoint_url) and not any(map(os.environ.get, _OWN_NETWORK))
    return bool(HAS_CRT and is_usual)


def transfer_config(kind: str = "classic") -> Any:
    """Always name the kind. Left to itself, boto3 turns to CRT on the largest instances, whatever the endpoint."""
    from boto3.s3.transfer import TransferConfig

    config: Any = TransferConfig()
    config.preferred_transfer_client = kind  # Not as an argument, which an image's older boto3 would refuse.
    return config


def download(client: Any, bucket: str, key: str, path: Path) -> None:
    """If CRT fails, the classic client tries. That one's errors say whether another attempt may help."""
    global _say_of_crt
    crt_error = None
    if _say_of_crt and _suits_crt(client):
        try:
            client.download_file(bucket, key, str(path), Config=transfer_config("crt"))
            return
        except Exception as error:
            crt_error = error
    client.download_file(bucket, key, str(path), Config=transfer_config())
    if crt_error and (say := _say_of_crt):  # The fault was CRT's own, so each further file might wait for it too.
        _say_of_crt = None
        say(f"boto3's CRT client failed ({crt_error}), so its slower classic client fetches the rest.")
