"""An image by its digest: built for linux/amd64 and pushed, or a ready one that is named."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pulumi
import pulumi_aws as aws
import pulumi_docker as docker
from pydantic import Field, model_validator

from .component import Component
from .registry import Registry
from .settings import Settings, Text, matching, refuse

DefaultImage = Literal["cpu", "gpu"]
_DOCKERFILES = Path(__file__).resolve().parent / "dockerfiles"
_REFERENCE = re.compile(
    r"(?:(?P<host>[\w-]+[.:][\w.:-]+|localhost)/)?(?P<path>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
Reference = Annotated[str, matching(_REFERENCE.pattern, "an image is named like REGISTRY/name:tag, in lower case")]
Tag = Annotated[
    str,
    matching(
        r"(?!buildcache)\w[\w.-]{0,127}",
        "a tag is up to 128 letters, digits, _ . and -, and does not start with buildcache. Write it like v1",
    ),
]


class ImageSettings(Settings):
    name: Reference | None = Field(None, description="A ready image, instead of a build. `image: NAME` says the same.")
    dockerfile: str | None = Field(None, description="Your Dockerfile, relative to Pulumi.yaml. Default: rankyard's.")
    context: str | None = Field(None, description="The folder that is built. Default: your Dockerfile's.")
    base_image: Reference | None = Field(None, description="The Dockerfile's BASE_IMAGE argument.")
    build_args: dict[str, Text] = Field({}, description="More build arguments. They are stored in Pulumi's state.")
    build_network: str | None = Field(None, description="Docker's network during the build, such as host.")
    tag: Tag | None = Field(None, description="The tag that is pushed. Jobs and tasks use the digest regardless.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_ready_or_built(self) -> Self:
        if self.name and (others := sorted(self.model_dump(by_alias=True, exclude_defaults=True).keys() - {"name"})):
            raise ValueError(f"name picks a ready image, but {others[0]} is for a build. Remove one")
        return self

    @property
    def is_own(self) -> bool:
        """Whether the image is the user's, and not built from one of rankyard's Dockerfiles."""
        return bool(self.name or self.dockerfile or self.context)

    def label(self, default: DefaultImage) -> str:
        """The same for identical images and on every machine, so it names the resource and the default tag."""
        chosen = self.model_copy(update={"build_args": dict(sorted(self.build_args.items()))})
        fingerprint = hashlib.sha256(chosen.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]
        return f"{'own' if self.is_own else default}-{fingerprint}"

    def paths(self, default: DefaultImage) -> tuple[str, str]:
        """The context and the Dockerfile. Relative, so that a teammate's clone in another place shows no change."""
        if not self.is_own:
            return os.path.relpath(_DOCKERFILES), os.path.relpath(_DOCKERFILES / f"{default}.Dockerfile")
        dockerfile = self.dockerfile or str(Path(self.context or ".", "Dockerfile"))
        return self.context or str(Path(dockerfile).parent), dockerfile


def image_problems(settings: ImageSettings, key: str) -> list[str]:
    if settings.name or not settings.is_own:
        return []
    context, dockerfile = settings.paths("cpu")
    if settings.context and not Path(context).is_dir():
        return [f"{key}.context is {context}, but there is no such folder. Give its path from Pulumi.yaml's folder."]
    if not Path(dockerfile).is_file():
        return [
            f"{key}.dockerfile is {dockerfile}, but there is no such file. Give its path from Pulumi.yaml's folder."
        ]
    return []


class Image(Component):
    """`reference` is REPOSITORY@sha256:DIGEST. `default` picks rankyard's Dockerfile when the settings name none."""

    reference: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: ImageSettings | None = None,
        *,
        repository_url: pulumi.Input[str],
        default: DefaultImage = "gpu",
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Image", name, None, opts)
        settings = settings or ImageSettings()
        refuse(image_problems(settings, "image"))
        if settings.name:
            self.reference = pulumi.Output.from_input(self._pin(settings.name))
        else:
            self.reference = self._build(name, settings, default, pulumi.Output.from_input(repository_url))
        self.register_outputs({"reference": self.reference})

    def _build(
        self, name: str, settings: ImageSettings, default: DefaultImage, repository_url: pulumi.Output[str]
    ) -> pulumi.Output[str]:
        context, dockerfile = settings.paths(default)
        arguments = settings.build_args | ({"BASE_IMAGE": settings.base_image} if settings.base_image else {})
        token = aws.ecr.get_authorization_token(opts=self.lookup())
        self.image = docker.Image(
            name,
            image_name=pulumi.Output.concat(repository_url, ":", settings.tag or name),
            build={
                "context": context,
                "dockerfile": dockerfile,
                "args": arguments,
                "network": settings.build_network,
                "platform": "linux/amd64",  # Else an arm64 laptop builds for itself.
            },
            registry={
                "server": repository_url.apply(lambda url: url.partition("/")[0]),
                "username": token.user_name,
                "password": pulumi.Output.secret(token.password),
            },
            opts=self.child(),
        )
        return self.image.repo_digest

    def _pin(self, reference: str) -> str:
        parts = _REFERENCE.fullmatch(reference)
        assert parts is not None
        host, path = parts["host"] or "", parts["path"]
        repository = f"{host}/{path}" if host else path
        if digest := parts["digest"]:
            return f"{repository}@{digest}"
        tag = parts["tag"] or "latest"
        if ecr := re.fullmatch(r"(\d{12})\.dkr\.ecr\.([\w-]+)\..+", host):
            digest = aws.ecr.get_image(
                registry_id=ecr[1], region=ecr[2], repository_name=path, image_tag=tag, opts=self.lookup()
            ).image_digest
        elif host == aws.ecr.get_authorization_token(opts=self.lookup()).proxy_endpoint.partition("://")[2]:
            digest = aws.ecr.get_image(repository_name=path, image_tag=tag, opts=self.lookup()).image_digest
        else:
            digest = docker.get_registry_image(name=f"{repository}:{tag}", opts=self.lookup()).sha256_digest
        return f"{repository}@{digest}"


class Images:
    """A stack's images. Asking twice for identical settings builds once."""

    def __init__(self, name: str, registry: Registry) -> None:
        self._name, self._registry = name, registry
        self._made: dict[str, Image] = {}

    def reference(self, settings: ImageSettings, default: DefaultImage) -> pulumi.Output[str]:
        name = f"{self._name}-{settings.label(default)}"
        if name not in self._made:
            self._made[name] = Image(name, settings, repository_url=self._registry.url, default=default)
        return self._made[name].reference
