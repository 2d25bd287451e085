"""What `rankyard build` and `rankyard push` remember, in a small file in the project's folder."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ..base.validation import problems
from ..errors import RankyardError, require_known_format
from .names import TAG, ImageName, slug

FILE = "rankyard-image.json"
FORMAT = 1


class BuildSettings(BaseModel):
    """How the project's own image is built, and where it is pushed. Paths are relative to this file."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tag: str | None = Field(None, description="The image's tag. Default: the name of the project's folder.")
    registry: str | None = Field(None, description="The repository to push to, HOST/PATH. Default: the stack's.")
    dockerfile: str = Field("Dockerfile", description="The Dockerfile.")
    source: str = Field(".", description="The folder that the Dockerfile copies from.")
    platform: str = Field("linux/amd64", description="linux/amd64, or linux/arm64 for a Graviton pool.")
    network: str | None = Field(None, description="The network of the build's RUN steps, such as host.")
    stack: str | None = Field(None, description="The stack last pushed to, for a push that names none.")
    region: str | None = Field(None, description="That stack's region.")

    @field_validator("tag")
    @classmethod
    def _tag(cls, tag: str | None) -> str | None:
        if tag is not None and not re.fullmatch(TAG, tag):
            raise ValueError(
                "a tag is up to 128 letters, digits, _, . and -, and starts with no . or -. Write it like v1"
            )
        return tag

    @field_validator("registry")
    @classmethod
    def _registry(cls, registry: str | None) -> str | None:
        if registry is None:
            return None
        rule = "it must name a repository in lower case, with no tag and no https://. Write it like HOST/team/trainer"
        try:
            name = ImageName.parse(registry)
        except RankyardError:
            raise ValueError(rule) from None
        if name.tag or name.digest or "/" not in registry:
            raise ValueError(rule)
        return registry

    @field_validator("platform")
    @classmethod
    def _platform(cls, platform: str) -> str:
        if platform not in ("linux/amd64", "linux/arm64"):
            raise ValueError("EC2 runs linux/amd64 and linux/arm64. Choose one of them")
        return platform

    @classmethod
    def checked(cls, values: dict[str, Any], where: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RankyardError("\n".join(where + found.message for found in problems(error, cls))) from None

    def text(self) -> str:
        return json.dumps({"format": FORMAT} | self.model_dump(exclude_defaults=True), indent=2) + "\n"


@dataclass(frozen=True)
class Project:
    folder: Path
    settings: BuildSettings

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = folder / FILE
        if not path.exists():
            return cls(folder.resolve(), BuildSettings())
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise RankyardError(f"{path} is not JSON: {error}. Mend it, or delete it to forget the settings.") from None
        require_known_format(str(path), values.pop("format", None) if isinstance(values, dict) else None, FORMAT)
        return cls(folder.resolve(), BuildSettings.checked(values, f"{path}: "))

    @classmethod
    def holding(cls, source: Path | None) -> Self:
        """The project of a job. Its code may be in a sub-folder of the working folder, with the Dockerfile above."""
        here = Path.cwd().resolve()
        code = source.resolve() if source else here
        folders = [code, *(parent for parent in code.parents if parent.is_relative_to(here))]
        return cls.open(next((f for f in folders if (f / FILE).exists() or (f / "Dockerfile").exists()), code))

    def changed(self, **changes: str | None) -> Self:
        """A change of None leaves its setting alone, and an empty one restores the default."""
        values = self.settings.model_dump() | {key: new for key, new in changes.items() if new is not None}
        return type(self)(self.folder, BuildSettings.checked({key: value for key, value in values.items() if value}))

    def remember(self) -> None:
        if self.settings != self.open(self.folder).settings:
            draft = self.folder / f"{FILE}.tmp"
            draft.write_text(self.settings.text())
            draft.replace(self.folder / FILE)

    @property
    def dockerfile(self) -> Path:
        return self.folder / self.settings.dockerfile

    @property
    def context(self) -> Path:
        return (self.folder / self.settings.source).resolve()

    @property
    def tag(self) -> str:
        # Projects share a stack's repository, where each one's `latest` would replace the others'.
        return self.settings.tag or slug(self.folder.name)

    @property
    def local_repository(self) -> str:
        return f"{slug(self.folder.name)}-{hashlib.sha256(bytes(self.folder)).hexdigest()[:6]}"

    @property
    def local_name(self) -> str:
        return f"{self.local_repository}:{self.tag}"
