"""The parts of an image's name: HOST/PATH:TAG@DIGEST."""

import re
import unicodedata
from dataclasses import dataclass

from ..errors import RankyardError

TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
DOCKER_HUB = "docker.io"
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"localhost(?::\d+)?|[A-Za-z0-9-]+(?:(?:\.[A-Za-z0-9-]+)+(?::\d+)?|:\d+)"
_NAME = re.compile(rf"(?:({_HOST})/)?({_WORD}(?:/{_WORD})*)(?::({TAG}))?(?:@(sha256:[0-9a-f]{{64}}))?")
_ECR = re.compile(r"(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com(?:\.cn)?|on\.aws)")


@dataclass(frozen=True)
class ImageName:
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        if not (found := _NAME.fullmatch(text)):
            raise RankyardError(
                f"{text!r} is not an image's name. Write HOST/PATH:TAG or HOST/PATH@sha256:DIGEST, "
                "with PATH in lower case and no https://."
            )
        host, path = found[1] or DOCKER_HUB, found[2]
        return cls(host, f"library/{path}" if host == DOCKER_HUB and "/" not in path else path, found[3], found[4])

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"


def ecr_home(host: str) -> tuple[str, str] | None:
    """The account and region in the name of an ECR host."""
    found = _ECR.fullmatch(host)
    return (found[1], found[2]) if found else None


def unaccented(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def slug(text: str) -> str:
    """Text cut down to what both an image and a job accept as a name."""
    return re.sub(r"[^a-z0-9]+", "-", unaccented(text).lower())[:48].strip("-") or "project"
