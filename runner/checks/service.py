"""Checks a stack's services, and that its alerts would reach someone."""

from collections.abc import Iterator

from ..backends.batch.planning.disk import system_bytes
from ..base.aws import Aws
from ..images.registry import open_repository
from ..service.handle import DeployedService
from ..service.status import service_status
from .disk import weigh
from .findings import Finding
from .image import ImageSize


def check_service(service: DeployedService) -> Iterator[Finding]:
    status = service_status(service)
    detail = f"{status.ready} of {status.wanted} task(s) are ready" + (
        f", with {status.model}." if status.model else "."
    )
    if status.is_healthy:
        yield Finding("Tasks", "pass", detail)
    else:  # Jobs run all the same, so this does not fail the check.
        remedy = "See `rankyard service status` and `rankyard service logs`."
        yield Finding("Tasks", "warn", "\n".join([detail, *status.causes]), remedy)
    if status.dead_letters:
        remedy = "See why with `rankyard service logs`, then run `rankyard service redrive`."
        yield Finding("Queue", "warn", f"{status.dead_letters:,} request(s) failed every attempt.", remedy)
    elif status.waiting is not None:
        yield Finding("Queue", "pass", f"{status.waiting:,} request(s) are waiting.")


def check_service_disk(service: DeployedService) -> Iterator[Finding]:
    """During a rollout an instance may hold the image before too."""
    cluster, version, before = service.stack.cluster, service.outputs.version, service.outputs.previous_version
    if not (cluster and cluster.disk_gib and version):
        return
    repository = open_repository(version.image, service.aws, service.stack)
    if not (remote := repository.image(repository.name.version, cluster.architecture)):
        detail = f"{version.image} is not in its registry, so a new task cannot start."
        yield Finding("Image", "fail", detail, "Push it again, or deploy another.")
        return
    size = ImageSize.of(repository, remote.layers)
    needs: dict[str, int | None] = {
        "the system": system_bytes(cluster.gpus),
        "the unpacked image": size.unpacked,
        "its download": size.packed,
        "the image before, if as large": size.unpacked if before and before.image != version.image else 0,
    }
    yield weigh("Disk", cluster.disk_gib, needs, "for the model", "Raise fleet.rootVolumeGiB to {} or more.")


def check_alerts(aws: Aws, topic_arn: str) -> Finding:
    found = aws.pages("sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic_arn)
    found = [each for each in found if each["SubscriptionArn"] != "Deleted"]  # Those who have unsubscribed.
    if pending := [each["Endpoint"] for each in found if each["SubscriptionArn"] == "PendingConfirmation"]:
        return Finding("Topic", "warn", f"Not confirmed: {', '.join(pending)}.", "Follow the link in AWS's email.")
    if not found:
        return Finding("Topic", "warn", "Nobody is subscribed to the alerts.", "Set alerts.emails.")
    return Finding("Topic", "pass", f"It has {len(found)} subscriber(s).")
