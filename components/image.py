"""Container images, pinned by digest: either built for linux/amd64 and pushed, or ready ones that the user names."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pulumi
import pulumi_aws as aws
import pulumi_docker as docker
from pydantic import Field, model_validator

from ..runner.images.names import NAME, TAG, ImageName, ecr_home
from .component import Component
from .registry import Registry
from .settings import ComponentSettings, YamlText, matching, refuse

DefaultImage = Literal["cpu", "gpu"]
_DOCKERFILES = Path(__file__).resolve().parent / "dockerfiles"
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

    name: ImageReference | None = Field(
        None, description="A ready image, instead of a build. `image: NAME` says the same."
    )
    dockerfile: str | None = Field(None, description="Your Dockerfile, relative to Pulumi.yaml. Default: rankyard's.")
    context: str | None = Field(None, description="The folder that is built. Default: your Dockerfile's.")
    base_image: ImageReference | None = Field(None, description="The Dockerfile's BASE_IMAGE argument.")
    build_args: dict[str, YamlText] = Field({}, description="More build arguments. They are stored in Pulumi's state.")
    build_network: str | None = Field(None, description="Docker's network during the build, such as host.")
    tag: ImageTag | None = Field(None, description="The tag that is pushed. Jobs and tasks use the digest regardless.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_ready_or_built(self) -> Self:
        build_keys = sorted(self.model_dump(by_alias=True, exclude_defaults=True).keys() - {"name"})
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
        chosen = self.model_copy(update={"build_args": dict(sorted(self.build_args.items()))})
        fingerprint = hashlib.sha256(chosen.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]
        return f"{'own' if self.is_own else default}-{fingerprint}"

    def paths(self, default: DefaultImage) -> tuple[str, str]:
        """Locate what is built.

        Args:
            default: Which of rankyard's Dockerfiles is built, if the settings name none.

        Returns:
            The build context and the Dockerfile. rankyard's own are relative to the working directory, so that a
            teammate's clone in another place shows no change.
        """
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
    """An image that is built and pushed to ECR, or a ready one whose digest is looked up.

    Args:
        name: The resource's name, which is also the tag that is pushed unless the settings give one.
        settings: What to build, or which ready image to use. Default: rankyard's own Dockerfile.
        repository_url: The ECR repository to push to.
        default: Which of rankyard's Dockerfiles to build, if the settings name none.
        opts: Pulumi's resource options.

    Attributes:
        reference: The image as REPOSITORY@sha256:DIGEST.

    Raises:
        SettingsError: The Dockerfile or the build context does not exist.
    """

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
        arguments = dict(settings.build_args)
        if settings.base_image:
            arguments["BASE_IMAGE"] = settings.base_image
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
        # Not ImageName.parse: adding docker.io/library/ would change the job definitions of deployed stacks.
        image = ImageName.as_written(reference)
        digest = image.digest or self._look_up_digest(image)
        return f"{image.repository}@{digest}"

    def _look_up_digest(self, image: ImageName) -> str:
        """Ask ECR's API about its standard hosts, and the registry itself about any other, FIPS or dual-stack too."""
        tag = image.version
        home = ecr_home(image.host, any_domain=True)
        if home and ".dkr.ecr." in image.host:
            account, region = home
            return aws.ecr.get_image(
                registry_id=account, region=region, repository_name=image.path, image_tag=tag, opts=self.lookup()
            ).image_digest
        own_endpoint = aws.ecr.get_authorization_token(opts=self.lookup()).proxy_endpoint
        if image.host == own_endpoint.partition("://")[2]:
            return aws.ecr.get_image(repository_name=image.path, image_tag=tag, opts=self.lookup()).image_digest
        return docker.get_registry_image(name=f"{image.repository}:{tag}", opts=self.lookup()).sha256_digest


class Images:
    """A stack's images, each of which is built once however many pools and services use it.

    Args:
        name: The prefix of the images' resource names.
        registry: The repository that built images are pushed to.
    """

    def __init__(self, name: str, registry: Registry) -> None:
        self._name = name
        self._registry = registry
        self._images: dict[str, Image] = {}

    def reference(self, settings: ImageSettings, default: DefaultImage) -> pulumi.Output[str]:
        """Get the image with these settings, creating it the first time that it is asked for.

        Args:
            settings: What to build, or which ready image to use.
            default: Which of rankyard's Dockerfiles to build, if the settings name none.

        Returns:
            The image as REPOSITORY@sha256:DIGEST.

        Raises:
            SettingsError: The Dockerfile or the build context does not exist.
        """
        name = f"{self._name}-{settings.label(default)}"
        if name not in self._images:
            self._images[name] = Image(name, settings, repository_url=self._registry.url, default=default)
        return self._images[name].reference
