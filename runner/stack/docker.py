"""Docker's provider ignores `docker context`, and pings its engine for every operation, even a destroy."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

from ..images.engine import docker
from .urns import is_ours


def docker_variables() -> dict[str, str]:
    """Lead the provider to the engine that the docker command uses, such as Colima's, Podman's or a rootless one."""
    if os.environ.get("DOCKER_HOST") or not shutil.which("docker"):
        return {}
    found = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    return {"DOCKER_HOST": found.stdout.strip()} if not found.returncode and found.stdout.strip() else {}


def without_images(deployment: Mapping[str, Any]) -> dict[str, Any] | None:
    """The state without our built images, or None if it has none. Deleting one does nothing but ping Docker."""
    resources = deployment.get("resources") or []
    gone = {each["urn"] for each in resources if each["type"].startswith("docker:") and is_ours(each["urn"])}
    if not any(each["type"].startswith("docker:") and each["urn"] not in gone for each in resources):
        gone |= {each["urn"] for each in resources if each["type"] == "pulumi:providers:docker"}
    if not gone:
        return None

    def unlinked(resource: Mapping[str, Any]) -> dict[str, Any]:
        by_property = resource.get("propertyDependencies") or {}
        return {
            **resource,
            "dependencies": [urn for urn in resource.get("dependencies") or [] if urn not in gone],
            "propertyDependencies": {
                key: [urn for urn in urns or [] if urn not in gone] for key, urns in by_property.items()
            },
        }

    return {**deployment, "resources": [unlinked(each) for each in resources if each["urn"] not in gone]}
