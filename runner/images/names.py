"""The parts of an image's name: HOST/PATH:TAG@DIGEST."""

import re
import unicodedata
from dataclasses import dataclass, replace

from ..errors import RankyardError

TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
DOCKER_HUB = "docker.io"
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"localhost(?::\d+)?|[A-Za-z0-9-]+(?:(?:\.[A-Za-z0-9-]+)+(?::\d+)?|:\d+)"
NAME = rf"(?:({_HOST})/)?({_WORD}(?:/{_WORD})*)(?::({TAG}))?(?:@(sha256:[0-9a-f]{{64}}))?"
_ECR = re.compile(r"(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(.+)")
_ECR_DOMAINS = ("amazonaws.com", "amazonaws.com.cn", "on.aws")


@dataclass(frozen=True)
class ImageName:
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def as_written(cls, text: str) -> "ImageName":
        """Split a name, and fill nothing in: `host` is empty if the name has none."""
        found = re.fullmatch(NAME, text)
        if not found:
            raise RankyardError(
                f"{text!r} is not an image's name. Write HOST/PATH:TAG or HOST/PATH@sha256:DIGEST, "
                "with PATH in lower case and no https://."
            )
        host, path, tag, digest = found.groups()
        return cls(host or "", path, tag, digest)

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        """Split a name, and complete it as Docker does: python is docker.io/library/python."""
        name = cls.as_written(text)
        host = name.host or DOCKER_HUB
        is_official = host == DOCKER_HUB and "/" not in name.path
        return replace(name, host=host, path=f"library/{name.path}" if is_official else name.path)

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}" if self.host else self.path

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"


def ecr_home(host: str, *, any_domain: bool = False) -> tuple[str, str] | None:
    """The account and region in the name of an ECR host, or None for another host.

    `any_domain` also admits AWS's other partitions, and with them any look-alike. Never use it to decide where
    credentials go.
    """
    found = _ECR.fullmatch(host)
    if not found:
        return None
    account, region, domain = found.groups()
    return (account, region) if any_domain or domain in _ECR_DOMAINS else None


def unaccented(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def slug(text: str) -> str:
    """Text cut down to what both an image and a job accept as a name."""
    return re.sub(r"[^a-z0-9]+", "-", unaccented(text).lower())[:48].strip("-") or "project"
