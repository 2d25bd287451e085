"""The ECR repository for the stack's images and its users'."""

import json
from typing import Annotated, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, model_validator

from ..component import Component, Tags
from ..config.deployed import claim_name, fate_of, record_data, would_be_deleted
from ..config.inputs import OrOutput, is_known
from ..config.settings import ComponentSettings, matching
from ..iam.policies import deny_everyone, document
from ..look_ups import once
from ..operations.safeguards import Safeguards

_WORDS = r"[a-z0-9]+((\.|_|__|-+|/)[a-z0-9]+)*"
RepositoryName = Annotated[
    str,
    matching(
        rf"(?=[a-z].{{1,255}}$){_WORDS}",
        "a repository's name starts with a letter, and is 2 to 256 lower-case letters and digits joined by . _ - or /. "
        "Write it like bert_train",
    ),
]

# ECR's rules cannot see what is in use, and an image loses its tag when that tag is pushed again, while jobs and
# tasks still pin its digest. So no rule matches untagged images, or counts images.
_EXPIRE_BUILD_CACHES = {
    "rulePriority": 1,
    "description": "Expire build caches",
    "selection": {
        "tagStatus": "tagged",
        "tagPrefixList": ["buildcache"],
        "countType": "sinceImagePushed",
        "countUnit": "days",
        "countNumber": 30,
    },
    "action": {"type": "expire"},
}


_ANY_BUILD_CACHE: aws.ecr.RepositoryImageTagMutabilityExclusionFilterArgsDict = {
    "filter": "buildcache*",
    "filter_type": "WILDCARD",
}


class RegistrySettings(ComponentSettings):
    """Configures the stack's ECR repository: a new one, or one that exists."""

    name: OrOutput[RepositoryName] | None = Field(None, description="The ECR repository's name. Default: a unique one.")
    existing: bool = Field(False, description="Use the repository of that name as it is, and never delete it.")

    @model_validator(mode="after")
    def _existing_has_a_name(self) -> Self:
        if self.existing and not self.name:
            raise ValueError("existing is true, but there is no name. Add the repository's name")
        return self


class Registry(Component):
    """An encrypted ECR repository that scans images and expires build caches, or your own, which is only looked up.

    Args:
        name: The prefix of the resources' names.
        settings: Which repository to use. Default: a new one with a unique name.
        delete_data: Whether a destroy deletes a repository that this component created, with its images. By default
            it is kept, as a run can be repeated only with its image.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        url: The repository's address, as HOST/PATH.
        arn: The repository's ARN.
    """

    url: pulumi.Output[str]
    arn: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: RegistrySettings | None = None,
        *,
        delete_data: bool = False,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Registry", name, tags, opts, settings=settings, delete_data=delete_data)
        settings = settings or RegistrySettings()
        fate = fate_of(existing=settings.existing, delete_data=delete_data)
        # One that is being handed over stays in the program for this one update, which marks it to be kept.
        if settings.existing and not would_be_deleted("repository", settings.name, self.lookup()):
            found = aws.ecr.get_repository_output(name=settings.name, opts=self.lookup())
            self.url, self.arn = found.repository_url, found.arn
        else:
            self._create(name, settings, safeguards or Safeguards(), is_kept=fate != "delete")
            self.url, self.arn = self.repository.repository_url, self.repository.arn
        repository = self.url.apply(lambda url: url.partition("/")[2])
        record_data(name, "repository", repository, self.child(), given_name=settings.name, fate=fate)
        self.register_outputs({"url": self.url})

    def _create(self, name: str, settings: RegistrySettings, safeguards: Safeguards, *, is_kept: bool) -> None:
        key = safeguards.kms_key
        self.repository = aws.ecr.Repository(
            name,
            name=settings.name,
            encryption_configurations=[{"encryption_type": "KMS" if key else "AES256", "kms_key": key}],
            image_scanning_configuration={"scan_on_push": True},
            image_tag_mutability="IMMUTABLE_WITH_EXCLUSION" if safeguards.hardening else None,
            image_tag_mutability_exclusion_filters=[_ANY_BUILD_CACHE] if safeguards.hardening else None,
            force_delete=not is_kept,
            opts=self.child(
                retain_on_delete=is_kept,
                protect=safeguards.protect,
                depends_on=claim_name(name, "repository", settings.name, self.child()),
                ignore_changes=["encryptionConfigurations"],  # A change would make a new one, without the images.
            ),
        )
        rules, repository = json.dumps({"rules": [_EXPIRE_BUILD_CACHES]}), self.repository.name
        aws.ecr.LifecyclePolicy(name, repository=repository, policy=rules, opts=self.child(retain_on_delete=is_kept))
        if safeguards.protect:
            guard = deny_everyone(["ecr:DeleteRepository", "ecr:BatchDeleteImage"], None, Sid="Protect")
            aws.ecr.RepositoryPolicy(name, repository=repository, policy=document([guard]), opts=self.child())


def repository_exists(name: str, opts: pulumi.InvokeOptions | None = None) -> bool:
    return name in (once(aws.ecr.get_repositories)(opts=opts).names or [])


def registry_problems(settings: RegistrySettings, opts: pulumi.InvokeOptions | None = None) -> list[str]:
    if not settings.existing or not is_known(settings.name):
        return []
    if not repository_exists(str(settings.name), opts):
        return [
            f"registry.name is {settings.name}, but this region has no such repository. Remove existing to make it."
        ]
    return []
