"""Copies a model into the bucket of the stack that is to serve it, where it outlives its run and its source."""

import contextlib
import hashlib
import json
import re
import tempfile
from pathlib import Path

from ..base.aws import Aws
from ..base.clock import aws_time
from ..base.terminal import say
from ..bert.model_files import used_files
from ..bert_jobs.models import StoredModel, hub_name, name_of
from ..contract.records import dump
from ..contract.serving import MODELS, ORIGIN, Origin
from ..contract.storage.files import sha256_of
from ..contract.storage.stores import S3Store
from ..errors import RankyardError


def promote(model: StoredModel, aws: Aws, bucket: str, from_stack: str | None) -> str:
    """Returns the copy's address. It goes by way of this machine, so neither account needs a grant for the other."""
    if re.fullmatch(rf"s3://{re.escape(bucket)}/{MODELS}/[^/]+/", model.location) and model.read(ORIGIN):
        return model.location
    source = _source_of(model)
    with tempfile.TemporaryDirectory(prefix="rankyard-model-") as folder:
        paths = {name: _fetched(model, name, Path(folder)) for name in sorted(used_files(model.store.list()))}
        hashes = {name: sha256_of(path) for name, path in paths.items()}
        if isinstance(model.store, S3Store):
            for name, found in hashes.items():
                if model.store.sha256(name) not in (None, found):
                    raise RankyardError(
                        f"{model.location}{name} has changed since it was stored. Deploy another model."
                    )
        digest = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()
        copy = S3Store(f"s3://{bucket}/{MODELS}/{_label(model)}-{digest[:12]}/", aws.client("s3"))
        say(f"Copying {source} to {copy.address}")
        for name, path in paths.items():
            if _stored_hash(copy, name) != hashes[name]:
                copy.put(name, path, hashes[name])
                if _stored_hash(copy, name) != hashes[name]:
                    raise RankyardError(f"{copy.address}{name} did not arrive as it was sent. Try again.")
    copy.write_if(ORIGIN, dump(Origin(source, hashes, aws.caller, aws_time(), from_stack), indent=2), None)
    return copy.address


def _fetched(model: StoredModel, name: str, folder: Path) -> Path:
    if not isinstance(model.store, S3Store):
        return Path(model.location, name)
    model.store.get(name, folder / name)
    return folder / name


def _stored_hash(store: S3Store, name: str) -> str | None:
    """Of the bytes themselves, as they are read back."""
    if (file := store.open(name)) is None:
        return None
    digest = hashlib.sha256()
    with contextlib.closing(file):
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _source_of(model: StoredModel) -> str:
    return f"{hub_name(model.location)}@{Path(model.location).name}" if model.is_from_hub else model.location


def _label(model: StoredModel) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name_of(model.location).rpartition("/")[2])[-80:].strip("-.") or "model"
