"""Reads images where they are stored, with no Docker: ECR through its API, and public registries as anyone may."""

import base64
import hashlib
import json
import re
import urllib.error
import urllib.parse
import urllib.request
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ..base.aws import Aws
from ..base.terminal import say
from ..errors import RankyardError
from ..outputs import StackOutputs
from .engine import docker
from .names import DOCKER_HUB, ImageName, ecr_home

_MEDIA_TYPES = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
]
_SECONDS = 20


class Unreadable(RankyardError):
    """The registry did not say whether it has the image."""


@dataclass(frozen=True)
class RemoteImage:
    pinned_name: str
    architectures: list[str]
    labels: dict[str, str]
    layers: list[dict[str, Any]]


class Repository(ABC):
    def __init__(self, name: ImageName) -> None:
        self.name = name

    @abstractmethod
    def manifest(self, version: str) -> tuple[str, dict[str, Any]] | None:
        """The digest and the manifest of a tag or digest, or None if there is no such image."""

    @abstractmethod
    def blob(self, digest: str, byte_range: str | None = None) -> bytes: ...

    @abstractmethod
    def tags(self) -> list[str]: ...

    @abstractmethod
    def log_in(self) -> None:
        """Let Docker push and pull."""

    def image(self, version: str, architecture: str) -> RemoteImage | None:
        """The image with this tag or digest. If it has several architectures, the labels and layers are this one's."""
        if not (found := self.manifest(version)):
            return None
        pinned_name, manifest = f"{self.name.repository}@{found[0]}", found[1]
        if "manifests" in manifest:
            platforms = [(entry.get("platform", {}), entry["digest"]) for entry in manifest["manifests"]]
            digests = {p["architecture"]: digest for p, digest in platforms if p.get("os") == "linux"}
            part = self.image(digests[architecture], architecture) if architecture in digests else None
            return RemoteImage(pinned_name, sorted(digests), part.labels if part else {}, part.layers if part else [])
        config = json.loads(self.blob(manifest["config"]["digest"]))
        labels = (config.get("config") or {}).get("Labels") or {}
        return RemoteImage(pinned_name, [config.get("architecture", "unknown")], labels, manifest["layers"])

    def unpacked_bytes(self, layer: dict[str, Any]) -> int:
        """A layer's size on disk. A gzip file ends with its unpacked size, modulo 4 GiB, so four bytes are enough."""
        packed: int = layer["size"]
        if layer["mediaType"].endswith("tar"):
            return packed
        usual = packed * 5 // 2
        if not layer["mediaType"].endswith("gzip"):
            return usual
        remainder = int.from_bytes(self.blob(layer["digest"], f"{packed - 4}-{packed - 1}"), "little")
        wraps = max(0, round((usual - remainder) / 2**32))
        size = remainder + wraps * 2**32
        return size + 2**32 if size < packed // 2 and packed > 2**30 else max(size, packed)


def _get(url: str, headers: dict[str, str], token: str = "") -> bytes:
    request = urllib.request.Request(url, headers=headers)
    if token:  # Blobs redirect to storage, which must not see the token.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
        if "Range" in headers and reply.status != 206:
            raise OSError("it does not serve parts of a layer")
        content: bytes = reply.read()
        return content


def _range(byte_range: str | None) -> dict[str, str]:
    return {"Range": f"bytes={byte_range}"} if byte_range else {}


class EcrRepository(Repository):
    def __init__(self, name: ImageName, aws: Aws, account: str, region: str) -> None:
        super().__init__(name)
        self._ecr = aws.client("ecr", region)
        self._which = {"registryId": account, "repositoryName": name.path}

    def manifest(self, version: str) -> tuple[str, dict[str, Any]] | None:
        wanted = {"imageDigest" if version.startswith("sha256:") else "imageTag": version}
        try:
            reply = self._ecr.batch_get_image(**self._which, imageIds=[wanted], acceptedMediaTypes=_MEDIA_TYPES)
        except self._ecr.exceptions.RepositoryNotFoundException:
            return None
        found = reply.get("images")
        return (found[0]["imageId"]["imageDigest"], json.loads(found[0]["imageManifest"])) if found else None

    def blob(self, digest: str, byte_range: str | None = None) -> bytes:
        url = self._ecr.get_download_url_for_layer(**self._which, layerDigest=digest)["downloadUrl"]
        try:
            return _get(url, _range(byte_range))
        except OSError as error:
            raise Unreadable(f"Cannot read a layer of {self.name.repository}: {error}. Check your network.") from None

    def tags(self) -> list[str]:
        pages = self._ecr.get_paginator("describe_images").paginate(**self._which)
        try:
            return [tag for page in pages for image in page["imageDetails"] for tag in image.get("imageTags", [])]
        except self._ecr.exceptions.RepositoryNotFoundException:
            return []

    def log_in(self) -> None:
        token = self._ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
        user, _, password = base64.b64decode(token).decode().partition(":")
        answer = docker("login", "--username", user, "--password-stdin", self.name.host, stdin=password)
        if answer.returncode:  # A credential helper may refuse to store the token, and sign in by itself.
            say(f"warning: `docker login {self.name.host}` failed: {answer.stderr.strip()}")


class PublicRepository(Repository):
    """Any other registry. Batch nodes pull from it with no credentials, so it is read with none."""

    _token = ""

    def _read(self, path: str, headers: dict[str, str]) -> bytes | None:
        host = "registry-1.docker.io" if self.name.host == DOCKER_HUB else self.name.host
        # As Docker does, speak plain HTTP to this machine alone.
        scheme = "http" if re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", host) else "https"
        url = f"{scheme}://{host}/v2/{self.name.path}/{path}"
        try:
            try:
                return _get(url, headers, self._token)
            except urllib.error.HTTPError as error:
                challenge = dict(re.findall(r'(\w+)="([^"]*)"', error.headers.get("WWW-Authenticate", "")))
                realm = challenge.pop("realm", "")
                if error.code != 401 or not realm.startswith(f"{scheme}://"):
                    raise
                grant = json.loads(_get(f"{realm}?{urllib.parse.urlencode(challenge)}", {}))
                self._token = grant.get("token") or grant.get("access_token", "")
                return _get(url, headers, self._token)
        except (OSError, ValueError) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                return None
            raise Unreadable(
                f"Cannot read {self.name.repository}: {error}. Batch nodes pull from ECR and from public "
                "repositories. Check the name and your network, or push the image to the stack's registry."
            ) from None

    def manifest(self, version: str) -> tuple[str, dict[str, Any]] | None:
        content = self._read(f"manifests/{version}", {"Accept": ", ".join(_MEDIA_TYPES)})
        return None if content is None else (f"sha256:{hashlib.sha256(content).hexdigest()}", json.loads(content))

    def blob(self, digest: str, byte_range: str | None = None) -> bytes:
        if (content := self._read(f"blobs/{digest}", _range(byte_range))) is None:
            raise Unreadable(f"{self.name.repository} lacks the layer {digest}. Push the image again.")
        return content

    def tags(self) -> list[str]:
        return json.loads(self._read("tags/list", {}) or "{}").get("tags") or []

    def log_in(self) -> None:
        """Nothing to do: Docker uses the user's own `docker login`."""


def open_repository(image: str, aws: Aws, stack: StackOutputs | None) -> Repository:
    name = ImageName.parse(image)
    home = ecr_home(name.host)
    if home is None and stack and name.host == stack.registry.partition("/")[0]:
        home = stack.account, stack.region
    return EcrRepository(name, aws, *home) if home else PublicRepository(name)
