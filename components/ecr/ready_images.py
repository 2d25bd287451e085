"""Finds the digest of an image that the user names."""

import pulumi
import pulumi_aws as aws
import pulumi_docker as docker

from ...runner.images.names import ImageName, ecr_home
from ..config.errors import SettingsError
from ..look_ups import once, reason_of


def pinned(reference: str, key: str, opts: pulumi.InvokeOptions | None) -> str:
    """The image as REPOSITORY@DIGEST. `key` is where the settings name it."""
    # Not ImageName.parse: adding docker.io/library/ would change the job definitions of deployed stacks.
    image = ImageName.as_written(reference)
    try:
        return f"{image.repository}@{image.digest or _look_up_digest(image, opts)}"
    except Exception as error:  # A failed look-up has no narrower type.
        reason = reason_of(error)
        raise SettingsError(
            f"{key} is {reference}, but that image was not found. Check its tag, or push it first. ({reason})"
        ) from None


def _look_up_digest(image: ImageName, opts: pulumi.InvokeOptions | None) -> str:
    """Ask ECR's API about its standard hosts, and the registry itself about any other, FIPS or dual-stack too."""
    tag = image.version
    home = ecr_home(image.host, any_domain=True)
    if home and ".dkr.ecr." in image.host:
        account, region = home
        return once(aws.ecr.get_image)(
            registry_id=account, region=region, repository_name=image.path, image_tag=tag, opts=opts
        ).image_digest
    own_endpoint = once(aws.ecr.get_authorization_token)(opts=opts).proxy_endpoint
    if image.host == own_endpoint.partition("://")[2]:
        return once(aws.ecr.get_image)(repository_name=image.path, image_tag=tag, opts=opts).image_digest
    return once(docker.get_registry_image)(name=f"{image.repository}:{tag}", opts=opts).sha256_digest
