"""Every check of a stack, against one job."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from ..backends.batch.planning import fit
from ..backends.batch.planning.account import AccountFacts, account_problems
from ..backends.batch.planning.disk import input_bytes
from ..backends.batch.planning.fallback import in_each_pool, jobs_by_pool
from ..backends.batch.planning.limits import within_limits
from ..backends.batch.planning.price import price_per_hour
from ..backends.batch.planning.uploads import find_uploads
from ..errors import RankyardError, refuse
from ..jobs.job import Job
from ..launch import resolve
from ..outputs import StackOutputs
from ..service.handle import DeployedService
from ..target import Target
from . import access, capacity
from .controller import check_controller
from .disk import check_disk, earlier_checkpoints
from .findings import Finding, guarded
from .firewall import check_security_groups
from .image import ImageSize, check_image
from .plan_state import check_account_plan
from .routes import check_routes
from .service import check_alerts, check_service, check_service_disk

_Check = Callable[[], Finding | Iterable[Finding]]


def check_stack(job: Job, target: Target, stack: StackOutputs) -> dict[str, list[Finding]]:
    """The findings, by section. A stack that has only a service has no job to check."""
    checks = _job_checks(job, target, stack) if stack.pools or not stack.all_services else {}
    for name in stack.all_services:
        service = DeployedService.of(target, name)
        checks["Service" if stack.service else f"Service {name}"] = {
            "Tasks": partial(check_service, service),
            "Disk": partial(check_service_disk, service),
        }
    if controller := stack.controller:
        checks["Controller"] = {"Controller": lambda: check_controller(target.aws, controller, stack.log_group)}
    if topic := stack.alerts_topic_arn:
        checks["Alerts"] = {"Topic": lambda: check_alerts(target.aws, topic)}
    with ThreadPoolExecutor(8) as threads:
        started = {title: [threads.submit(guarded, *each) for each in found.items()] for title, found in checks.items()}

    def naming_stack(finding: Finding) -> Finding:
        return replace(finding, remedy=finding.remedy.replace("--stack STACK", f"--stack {stack.stack}"))

    return {title: [naming_stack(it) for each in found for it in each.result()] for title, found in started.items()}


def _job_checks(job: Job, target: Target, stack: StackOutputs) -> dict[str, dict[str, _Check]]:
    aws, name = target.aws, stack.pool_name(job.pool)
    pool = stack.pools[name]
    return {
        "Access": {
            "Credentials": lambda: access.check_credentials(aws.caller, stack),
            "Permissions": lambda: access.check_permissions(aws, stack, pool, own_image=bool(job.image)),
            "Bucket": lambda: access.check_bucket(aws, stack),
        },
        "Capacity": {
            "Queue": lambda: capacity.check_queue(aws, pool),
            "Compute environment": lambda: capacity.check_environment(aws, pool),
            "Job definition": lambda: capacity.check_definition(aws, pool),
            "Instance type": lambda: capacity.check_zone(aws, pool, name),
            "Account plan": lambda: check_account_plan(aws, pool, name),
            "vCPU quota": lambda: capacity.check_quota(aws, pool, job.min_nodes or job.nodes),
        },
        "Network": {
            "Route out": lambda: check_routes(aws, stack, pool),
            "Node to node": lambda: check_security_groups(aws, pool),
        },
        "Job": {"Disk": lambda: _check_job(job, target, stack)},
    }


def _check_job(job: Job, target: Target, stack: StackOutputs) -> Iterator[Finding]:
    """The job and its image come first, as the disk check needs their sizes."""
    name = stack.pool_name(job.pool)
    pool = stack.pools[name]
    input_size: int | None = None if job.all_inputs else 0
    image_size: ImageSize | None = None

    def fits() -> Iterator[Finding]:
        nonlocal input_size
        try:
            limited = within_limits(job, stack)[0]
            facts = AccountFacts("", price_per_hour=price_per_hour(target.aws, pool) if limited.max_cost else None)
            refuse(
                fit.shape_problems(job, stack)
                + fit.access_problems(job, stack)
                + account_problems(limited, stack, facts)
            )
            in_each_pool(
                jobs_by_pool(job, stack),
                lambda each: refuse(fit.shape_problems(each, stack) + fit.access_problems(each, stack)),
            )
            sizes = find_uploads(resolve(job, target), stack).sizes
            if unlisted := sorted(job.all_inputs.keys() - sizes.keys()):
                detail = f"You may not list {', '.join(job.all_inputs[key] for key in unlisted)}."
                yield Finding("Inputs", "unknown", detail, "See whether the nodes may, with --probe.")
            else:
                input_size = input_bytes(job, sizes)
            refuse(fit.data_problems(job, stack, sizes))
        except RankyardError as error:
            yield Finding.refusal("Fit", error)
        else:
            yield Finding("Fit", "pass", f"Pool {name} takes {job.nodes} of at most {pool.max_nodes} nodes.")

    def image() -> Finding:
        nonlocal image_size
        finding, image_size = check_image(job, target, pool)
        return finding

    yield from guarded("Fit", fits)
    yield from guarded("Image", image)
    yield from check_disk(pool, name, image_size, input_size, earlier_checkpoints(target.aws, stack, job.name))
