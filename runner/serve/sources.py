"""Brings a model to a folder on this machine, from S3 or from the hub."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from ..bert.hub import download_model
from ..bert.model_files import SMALL_FILES, used_files
from ..contract.records import decode
from ..contract.run.layout import RECORD_NAME
from ..contract.serving import ORIGIN, Origin
from ..contract.storage.files import scan, sha256_of
from ..contract.storage.transfers import transfer_config
from ..contract.text import some_of
from ..errors import RankyardError

_SUBFOLDERS = sorted({name.rpartition("/")[0] + "/" for name in SMALL_FILES if "/" in name})


def split_address(address: str) -> tuple[str, str]:
    """The bucket, and the prefix as a folder: empty, or ending in one slash."""
    bucket, _, prefix = address.removeprefix("s3://").partition("/")
    if prefix:
        prefix = prefix.rstrip("/") + "/"
    return bucket, prefix


@contextlib.contextmanager
def fetched(model: str, s3: Any = None) -> Iterator[Path]:
    """Yield the model's folder. A run's s3:// prefix stands for the model/ in it."""
    if model.startswith("s3://"):
        with tempfile.TemporaryDirectory(prefix="rankyard-model-") as folder:
            try:
                _download(s3 or boto3.client("s3"), model, Path(folder))
            except (BotoCoreError, ClientError) as error:
                raise RankyardError(
                    f"Cannot read the model {model}: {error}. Check the address and the role."
                ) from None
            yield Path(folder)
    elif Path(model).is_dir():
        yield Path(model)
    else:
        snapshot, _ = download_model(model)
        yield snapshot


def _download(s3: Any, address: str, folder: Path) -> None:
    bucket, given = split_address(address)
    places = [given, f"{given}model/"]
    if RECORD_NAME in _file_names(s3, bucket, given):  # A run's own config.json may be its script's.
        places.reverse()
    for prefix in places:
        names = _file_names(s3, bucket, prefix)
        if "config.json" in names:
            for subfolder in _SUBFOLDERS:
                names += [subfolder + name for name in _file_names(s3, bucket, prefix + subfolder)]
            for name in used_files(names):
                (folder / name).parent.mkdir(exist_ok=True)
                s3.download_file(bucket, prefix + name, str(folder / name), Config=transfer_config())
            if ORIGIN in names:
                origin = s3.get_object(Bucket=bucket, Key=prefix + ORIGIN)["Body"].read()
                _verify(folder, decode(Origin, origin, f"The {ORIGIN} of {address}"), address)
            return
    raise RankyardError(
        f"{address} holds no config.json, so it is not a model. Name a finished run, a checkpoint or a model's folder."
    )


def _file_names(s3: Any, bucket: str, prefix: str) -> list[str]:
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
    return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", [])]


def _verify(folder: Path, origin: Origin, address: str) -> None:
    found = {name: sha256_of(folder / name) for name in scan(folder).files}
    if changed := {name for name in {*found, *origin.files} if found.get(name) != origin.files.get(name)}:
        raise RankyardError(
            f"{address} is not as it was deployed: {some_of(changed)} changed. Run `rankyard service deploy` again."
        )
