"""What another tool's file turns into."""

from dataclasses import dataclass, field
from typing import Any

from ..errors import RankyardError
from ..images.names import ImageName, ecr_home
from ..images.settings import BuildSettings


@dataclass
class Conversion:
    job: dict[str, Any] = field(default_factory=dict)  # Keys of the job file.
    image: dict[str, str] = field(default_factory=dict)  # Keys of BuildSettings.
    left_behind: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave(self, key: str, reason: str = "it has no equivalent") -> None:
        """Only the key is listed, since its value may be a secret."""
        self.left_behind.append(f"{key}: {reason}.")

    def set_image(self, key: str, setting: str, value: str) -> None:
        try:
            BuildSettings.checked({setting: value})
        except RankyardError as error:
            return self.leave(key, str(error).rstrip("."))
        self.image[setting] = value

    def set_registry(self, key: str, repository: str) -> None:
        host = repository.partition("/")[0]
        if ".ecr." in host and not ecr_home(host) and host != "public.ecr.aws":
            return self.leave(key, f"{host} holds a placeholder, so the stack's registry will be used")
        self.set_image(key, "registry", repository)
        if "registry" in self.image and not ecr_home(ImageName.parse(repository).host):
            self.notes.append(
                f"Batch nodes can pull from {repository} only if it is public. "
                "To use the stack's registry instead, run `rankyard push --registry '' --stack NAME`."
            )
