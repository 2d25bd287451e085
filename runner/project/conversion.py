"""The result of converting another tool's file: rankyard's settings, and what could not be carried over."""

from dataclasses import dataclass, field
from typing import Any

from ..errors import RankyardError
from ..images.names import ImageName, ecr_home
from ..images.settings import BuildSettings


@dataclass
class Conversion:
    job: dict[str, Any] = field(default_factory=dict)  # Keys of the job file.
    image: dict[str, str] = field(default_factory=dict)  # Keys of BuildSettings.
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drop(self, key: str, reason: str = "it has no equivalent") -> None:
        """Record that a key is not carried over. Its value is left out, since it may be a secret."""
        self.dropped.append(f"{key}: {reason}.")

    def set_image(self, key: str, setting: str, value: str) -> None:
        """Carry the file's `key` over as the build's `setting`, or drop it if its value is not valid."""
        try:
            BuildSettings.checked({setting: value})
        except RankyardError as error:
            self.drop(key, str(error).rstrip("."))
            return
        self.image[setting] = value

    def set_registry(self, key: str, repository: str) -> None:
        host = repository.partition("/")[0]
        if ".ecr." in host and not ecr_home(host) and host != "public.ecr.aws":
            self.drop(key, f"{host} holds a placeholder, so the stack's registry will be used")
            return
        self.set_image(key, "registry", repository)
        if "registry" in self.image and not ecr_home(ImageName.parse(repository).host):
            self.notes.append(
                f"Batch nodes can pull from {repository} only if it is public. "
                "To use the stack's registry instead, run `rankyard push --registry '' --stack NAME`."
            )
