"""Downloads a model from S3, so that transformers can open it as it does a folder or a name on the hub."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from ..errors import RankyardError

# A checkpoint also holds the optimiser's state, which is twice the model's size.
_MODEL_FILES = ("*.json", "*.txt", "*.model", "model*.safetensors", "pytorch_model*.bin")


def split_address(address: str) -> tuple[str, str]:
    """The bucket, and the prefix as a folder: empty, or ending in one slash."""
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    if prefix:
        prefix = prefix.rstrip("/") + "/"
    return bucket, prefix


@contextlib.contextmanager
def fetched(model: str, s3: Any = None) -> Iterator[str]:
    """Yield a folder or hub name for `from_pretrained`. A run's s3:// prefix stands for the model/ in it."""
    if not model.startswith("s3://"):
        yield model
        return
    with tempfile.TemporaryDirectory(prefix="rankyard-model-") as folder:
        try:
            _download(s3 or boto3.client("s3"), model, Path(folder))
        except (BotoCoreError, ClientError) as error:
            raise RankyardError(f"Cannot read the model {model}: {error}. Check the address and the role.") from None
        yield folder


def _download(s3: Any, address: str, folder: Path) -> None:
    bucket, given = split_address(address)
    for prefix in (given, f"{given}model/"):
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        names = [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", [])]
        if "config.json" in names:
            for name in names:
                if any(Path(name).match(pattern) for pattern in _MODEL_FILES):
                    s3.download_file(bucket, prefix + name, str(folder / name))
            return
    raise RankyardError(
        f"{address} holds no config.json, so it is not a model. Name a finished run, a checkpoint or a model's folder."
    )
