"""Container images, pinned by digest: either built for linux/amd64 and pushed, or ready ones that the user names."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pulumi
import pulumi_aws as aws
import pulumi_docker as docker
from pydantic import Field, model_validator

from ...runner.images.names import NAME, TAG
from ...runner.outputs import camel_key
from ..component import Component
from ..config.errors import SettingsError, refuse
from ..config.inputs import OrOutput, is_known, when_known
from ..config.settings import ComponentSettings, YamlText, matching
from ..look_ups import once
from .build_context import copy_context
from .ready_images import pinned
from .registry import Registry

DefaultImage = Literal["cpu", "gpu"]
_DOCKERFILES = Path(__file__).resolve().parents[1] / "dockerfiles"
ImageReference = Annotated[str, matching(NAME, "an image is named like REGISTRY/name:tag, in lower case")]
ImageTag = Annotated[
    str,
    matching(
        rf"(?!buildcache){TAG}",
        "a tag is up to 128 letters, digits, _ . and -, and does not start with buildcache. Write it like v1",
    ),
]


class ImageSettings(ComponentSettings):
    """Configures the image of a pool or the service: a ready one, a build of your own, or by default rankyard's."""

    name: OrOutput[ImageReference] | None = Field(
        None, description="A ready image, instead of a build. `image: NAME` says the same."
    )
    dockerfile: str | None = Field(None, description="Your Dockerfile, relative to Pulumi.yaml. Default: rankyard's.")
    context: str | None = Field(None, description="The folder that is built. Default: your Dockerfile's.")
    base_image: OrOutput[ImageReference] | None = Field(None, description="The Dockerfile's BASE_IMAGE argument.")
    build_args: dict[str, OrOutput[YamlText]] = Field(
        {}, description="More build arguments. They are stored in Pulumi's state."
    )
    build_network: str | None = Field(None, description="Docker's network during the build, such as host.")
    tag: OrOutput[ImageTag] | None = Field(
        None, description="The tag that is pushed. Default: one that follows the content. Jobs use the digest."
    )

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str | pulumi.Output) else value

    @model_validator(mode="after")
    def _is_ready_or_built(self) -> Self:
        build_keys = sorted(camel_key(key) for key, value in self if value and key != "name")
        if self.name and build_keys:
            raise ValueError(f"name picks a ready image, but {build_keys[0]} is for a build. Remove one")
        return self

    @property
    def is_own(self) -> bool:
        """Whether the image is the user's, and not built from one of rankyard's Dockerfiles."""
        return bool(self.name or self.dockerfile or self.context)

    def label(self, default: DefaultImage) -> str:
        """Name these settings, for the image's resource and its default tag.

        Args:
            default: Which of rankyard's Dockerfiles is built, if the settings name no image of their own.

        Returns:
            cpu, gpu or own, and a hash of the settings. Equal settings give the same label on every machine.
        """
        plain = {key: _or_mark(value) for key, value in self}
        plain["build_args"] = {key: _or_mark(value) for key, value in sorted(self.build_args.items())}
        chosen = self.model_copy(update=plain)
        fingerprint = hashlib.sha256(chosen.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]
        return f"{'own' if self.is_own else default}-{fingerprint}"

    def paths(self, default: DefaultImage) -> tuple[str, str]:
        """Locate what is built.

        Args:
            default: Which of rankyard's Dockerfiles is built, if the settings name none.

        Returns:
            The build context and the Dockerfile, relative to the working directory.
        """
        if not self.is_own:
            return os.path.relpath(_DOCKERFILES), os.path.relpath(_DOCKERFILES / f"{default}.Dockerfile")
        dockerfile = self.dockerfile or str(Path(self.context or ".", "Dockerfile"))
        return self.context or str(Path(dockerfile).parent), dockerfile


def _or_mark(value: Any) -> Any:
    return "an Output" if isinstance(value, pulumi.Output) else value


def image_problems(settings: ImageSettings, key: str, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if settings.name and is_known(settings.name):
        try:
            pinned(settings.name, f"{key}.name", opts)
        except SettingsError as error:
            return [str(error)]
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
    """An image that is built and pushed to ECR, or a ready one whose digest is looked up.

    Args:
        name: The resource's name, which also starts the tag that is pushed unless the settings give one.
        settings: What to build, or which ready image to use. Default: rankyard's own Dockerfile.
        repository_url: The ECR repository to push to.
        default: Which of rankyard's Dockerfiles to build, if the settings name none.
        after: An image that must be pushed before this one is built, as registries limit pulls at once.
        opts: Pulumi's resource options.

    Attributes:
        reference: The image as REPOSITORY@sha256:DIGEST.

    Raises:
        SettingsError: The Dockerfile, the build context or the ready image does not exist.
    """

    reference: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: ImageSettings | None = None,
        *,
        repository_url: pulumi.Input[str],
        default: DefaultImage = "gpu",
        after: "Image | None" = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Image", name, None, opts, settings=settings, repository_url=repository_url)
        settings = settings or ImageSettings()
        if settings.name:
            self.reference = when_known(settings.name, lambda known: pinned(known, "image.name", self.lookup()))
        else:
            refuse(image_problems(settings, "image"))
            self.reference = self._build(name, settings, default, pulumi.Output.from_input(repository_url), after)
        self.register_outputs({"reference": self.reference})

    def _build(
        self,
        name: str,
        settings: ImageSettings,
        default: DefaultImage,
        repository_url: pulumi.Output[str],
        after: "Image | None",
    ) -> pulumi.Output[str]:
        folder, dockerfile = map(Path, settings.paths(default))
        context = copy_context(folder if settings.is_own else None, dockerfile)
        arguments = dict(settings.build_args)
        if settings.base_image:
            arguments["BASE_IMAGE"] = settings.base_image
        # A repository may forbid pushing a tag twice, so each content has its own.
        content = pulumi.Output.json_dumps([context.folder, arguments], sort_keys=True)
        tag = content.apply(lambda known: f"{name}-{hashlib.sha256(known.encode()).hexdigest()[:12]}")
        token = once(aws.ecr.get_authorization_token)(opts=self.lookup())
        self.image = docker.Image(
            name,
            image_name=pulumi.Output.concat(repository_url, ":", settings.tag or pulumi.Output.unsecret(tag)),
            build={
                "context": context.folder,
                "dockerfile": context.dockerfile,
                "args": arguments,
                "network": settings.build_network,
                "platform": "linux/amd64",  # Else an arm64 laptop builds for itself.
            },
            registry={
                "server": repository_url.apply(lambda url: url.partition("/")[0]),
                "username": token.user_name,
                "password": pulumi.Output.secret(token.password),
            },
            opts=self.child(depends_on=[after] if after else None),
        )
        return self.image.repo_digest


class Images:
    """A stack's images, each of which is built once however many pools and services use it.

    Args:
        name: The prefix of the images' resource names.
        registry: The repository that built images are pushed to.
        opts: Pulumi's resource options, for each image. Their AWS provider is the registry's, unless these name one.
    """

    def __init__(self, name: str, registry: Registry, *, opts: pulumi.ResourceOptions | None = None) -> None:
        self._name = name
        self._registry = registry
        provider = registry.get_provider("aws:index:any")
        self._opts = pulumi.ResourceOptions.merge(
            pulumi.ResourceOptions(providers=[provider] if provider else []), opts
        )
        self._images: dict[str, list[tuple[ImageSettings, Image]]] = {}  # By label, which hides Outputs' values.
        self._last_built: Image | None = None

    def reference(self, settings: ImageSettings, default: DefaultImage) -> pulumi.Output[str]:
        """Get the image with these settings, creating it the first time that it is asked for.

        Args:
            settings: What to build, or which ready image to use.
            default: Which of rankyard's Dockerfiles to build, if the settings name none.

        Returns:
            The image as REPOSITORY@sha256:DIGEST.

        Raises:
            SettingsError: The Dockerfile, the build context or the ready image does not exist.
        """
        label = settings.label(default)
        alike = self._images.setdefault(label, [])
        if found := next((image for earlier, image in alike if is_known(settings) or earlier == settings), None):
            return found.reference
        name = f"{self._name}-{label}-{len(alike)}" if alike else f"{self._name}-{label}"
        url = self._registry.url
        image = Image(name, settings, repository_url=url, default=default, after=self._last_built, opts=self._opts)
        alike.append((settings, image))
        if not settings.name:
            self._last_built = image
        return image.reference
