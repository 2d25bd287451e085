"""What the service is doing: its tasks, their health, its queue, and why a task will not start."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ..base.aws import FAILED_CALL
from ..base.clock import aws_time
from ..errors import RankyardError
from .handle import DeployedService

_RECENT = timedelta(hours=1)  # ECS keeps stopped tasks for about as long.
_TROUBLE = ("unable to", "failed", "unhealthy")
_MOST_CAUSES = 3
_MOST_EMPTY_PAGES = 5  # CloudWatch may give some before one with lines.


@dataclass(frozen=True)
class ServiceTask:
    id: str
    state: str
    health: str  # healthy, unhealthy or unknown; or the load balancer's word, with its reason.
    is_current: bool  # It runs the newest task definition.


@dataclass
class ServiceStatus:
    name: str
    model: str | None
    image: str | None
    url: str | None
    wanted: int
    running: int
    rollout: str  # completed, in progress or failed.
    tasks: list[ServiceTask] = field(default_factory=list)
    waiting: int | None = None
    in_flight: int | None = None
    dead_letters: int | None = None
    causes: list[str] = field(default_factory=list)
    is_checked: bool = True  # Whether anything tells when a task has loaded. Your own program may have no check.

    @property
    def ready(self) -> int:
        good = ("healthy",) if self.is_checked else ("healthy", "unknown")
        return sum(task.state == "running" and task.health in good for task in self.tasks)

    @property
    def is_healthy(self) -> bool:
        return self.ready >= self.wanted and self.rollout != "failed"

    def as_text(self) -> str:
        lines = [f"Service {self.name}: {self.ready} of {self.wanted} task(s) ready, rollout {self.rollout}"]
        facts = {"Model": self.model, "Image": self.image, "URL": self.url}
        lines += [f"{name}: {value}" for name, value in facts.items() if value]
        if self.waiting is not None:
            dead = "" if self.dead_letters is None else f", {self.dead_letters:,} dead letter(s)"
            lines.append(f"Queue: {self.waiting:,} waiting, {self.in_flight:,} in flight{dead}")
        for task in self.tasks:
            lines.append(f"  {task.id}  {task.state}  {task.health}{'' if task.is_current else '  (an older version)'}")
        return "\n".join([*lines, *(f"Cause: {cause}" for cause in self.causes)])


def service_status(service: DeployedService) -> ServiceStatus:
    outputs = service.outputs
    found = service.aws.client("ecs").describe_services(cluster=outputs.cluster, services=[outputs.name])["services"]
    if not found or found[0]["status"] != "ACTIVE":
        raise RankyardError(
            f"ECS has no service {outputs.name}. Run `rankyard stack refresh {service.stack.stack}`, then `stack up`."
        )
    described, version = found[0], outputs.version
    states = {each.get("rolloutState") for each in described.get("deployments", [])}
    rollout = "failed" if "FAILED" in states else "in progress" if "IN_PROGRESS" in states else "completed"
    status = ServiceStatus(
        name=outputs.name,
        model=version.model if version else None,
        image=version.image if version else None,
        url=outputs.url,
        wanted=described["desiredCount"],
        running=described["runningCount"],
        rollout=rollout,
        is_checked=bool(outputs.target_group_arn or (version and version.model)),
    )
    health = _target_health(service)
    status.tasks = [_task(task, health, described["taskDefinition"]) for task in _tasks(service, "RUNNING")]
    if outputs.queue_url:
        status.waiting, status.in_flight = queue_depth(service, outputs.queue_url)
    if outputs.dead_letter_queue_url:
        status.dead_letters = sum(queue_depth(service, outputs.dead_letter_queue_url))
    if not status.is_healthy or rollout != "completed":
        status.causes = _causes(service, described, status)
    if described["taskDefinition"].rpartition("/")[2] != outputs.task_definition.rpartition("/")[2]:
        status.causes.append("ECS has another task definition than the stack's last good deploy, whose model is shown.")
    return status


def queue_depth(service: DeployedService, url: str) -> tuple[int, int]:
    """The messages that wait, and those in flight."""
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    found = service.aws.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
    return int(found[names[0]]), int(found[names[1]])


def _tasks(service: DeployedService, desired: str) -> list[Any]:
    cluster, ecs = service.outputs.cluster, service.aws.client("ecs")
    arns = service.aws.pages(
        "ecs", "list_tasks", "taskArns", cluster=cluster, serviceName=service.outputs.name, desiredStatus=desired
    )
    pages = (arns[start : start + 100] for start in range(0, len(arns), 100))
    return [task for page in pages for task in ecs.describe_tasks(cluster=cluster, tasks=page)["tasks"]]


def _target_health(service: DeployedService) -> dict[str, str]:
    """By each task's address."""
    if not (group := service.outputs.target_group_arn):
        return {}
    targets = service.aws.client("elbv2").describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
    health = {}
    for target in targets:
        state, reason = target["TargetHealth"]["State"], target["TargetHealth"].get("Description")
        health[target["Target"]["Id"]] = f"{state}: {reason}" if reason and state != "healthy" else state
    return health


def _task(task: Any, target_health: dict[str, str], definition: str) -> ServiceTask:
    details = [detail for attachment in task.get("attachments", []) for detail in attachment.get("details", [])]
    address = next((detail["value"] for detail in details if detail["name"] == "privateIPv4Address"), "")
    health = target_health.get(address) or task.get("healthStatus", "unknown").lower()
    return ServiceTask(_id_of(task), task["lastStatus"].lower(), health, task["taskDefinitionArn"] == definition)


def _id_of(task: Any) -> str:
    return str(task["taskArn"].rpartition("/")[2])


def _causes(service: DeployedService, described: Any, status: ServiceStatus) -> list[str]:
    """The most telling first: why tasks stopped, why instances did not launch, and then what ECS itself noted."""
    stopped = [task for task in _tasks(service, "STOPPED") if not _was_replaced(task)]
    stopped.sort(key=lambda task: task["createdAt"], reverse=True)
    causes = [_why_it_stopped(service, task) for task in stopped[:1]]
    if len(status.tasks) < status.wanted or any(task.state == "provisioning" for task in status.tasks):
        causes += _why_no_instance(service)
    since = datetime.fromtimestamp(aws_time(), UTC) - _RECENT
    events = [event["message"] for event in described.get("events", []) if event["createdAt"] > since]
    causes += [message for message in events if any(word in message for word in _TROUBLE)]
    return list(dict.fromkeys(causes))[:_MOST_CAUSES]


def _was_replaced(task: Any) -> bool:
    """A rollout or scaling stopped it, and nothing was wrong."""
    return bool(task.get("stoppedReason", "").startswith("Scaling activity initiated by"))


def _why_it_stopped(service: DeployedService, task: Any) -> str:
    container = (task.get("containers") or [{}])[0]
    parts = [task.get("stoppedReason"), container.get("reason")]
    if "exitCode" in container:
        parts += [f"exit code {container['exitCode']}", _last_line(service, task, container)]
    return f"Task {_id_of(task)} stopped: {'; '.join(filter(None, parts))}"


def _last_line(service: DeployedService, task: Any, container: Any) -> str | None:
    stream = f"{service.outputs.key}/{container['name']}/{_id_of(task)}"
    request = {"logGroupName": service.stack.log_group, "logStreamName": stream}
    for _ in range(_MOST_EMPTY_PAGES):
        try:
            reply = service.aws.client("logs").get_log_events(**request, startFromHead=False, limit=1)
        except FAILED_CALL:  # It wrote nothing.
            return None
        if reply["events"]:
            return f"its last line was: {reply['events'][0]['message']}"
        request["nextToken"] = reply["nextBackwardToken"]
    return None


def _why_no_instance(service: DeployedService) -> list[str]:
    if not (cluster := service.stack.cluster):
        return []
    scaling, group = service.aws.client("autoscaling"), cluster.auto_scaling_group
    activities = scaling.describe_scaling_activities(AutoScalingGroupName=group, MaxRecords=1)["Activities"]
    if activities and activities[0]["StatusCode"] in ("Failed", "Cancelled"):
        return [f"An instance did not launch: {activities[0].get('StatusMessage', activities[0]['Cause'])}"]
    for found in scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[group])["AutoScalingGroups"]:
        if found["DesiredCapacity"] >= found["MaxSize"]:
            return [f"The fleet is at its greatest size, {found['MaxSize']}. If tasks wait, raise fleet.maxInstances."]
    return []
