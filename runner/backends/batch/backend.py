"""The batch backend: asks AWS for what the plan needs, then sends it and watches it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...base.aws import Aws
from ...base.memo import once
from ...base.terminal import say
from ...contract.control.sweeps import SweepRecord
from ...contract.run.record import RunRecord
from ...contract.storage.stores import FolderStore, S3Store, Store
from ...errors import refuse
from ...images.resolve import NOT_PUSHED_YET, plan_for_batch, provide_for_batch, uninstalled_requirements
from ...jobs.job import Job
from ...jobs.requirements import refuse_credentials_in_requirements
from ...outputs import PoolOutputs
from ...target import Target
from ..backend import Backend, Watcher
from ..local.watcher import FolderWatcher
from ..plan import Plan, link_notices
from ..shell import ShellRequest, ShellResult
from ..submission import Submission
from .planning import fit
from .planning.account import account_problems, read_account_facts
from .planning.dependencies import recipients, require_controller, with_dependencies
from .planning.fallback import in_each_pool, jobs_by_pool, with_fallbacks
from .planning.request import make_plan, with_own_image
from .planning.uploads import find_uploads
from .pools import pool_of
from .submitting.definitions import derived_definition
from .submitting.submit import send_run
from .submitting.sweeps import reconcile_now, store_sweep
from .watching.shell import open_shell_on_batch
from .watching.watcher import watcher_for

_TRIALS_AT_ONCE = 4


class BatchBackend(Backend):
    uses_image = True
    is_billed = True
    stops_with_client = False
    poll_seconds = 3

    def plan(self, submission: Submission) -> Plan:
        target = submission.target
        aws, outputs = target.aws, target.stack_outputs
        assert outputs
        jobs = jobs_by_pool(submission.job, outputs)
        # Each refusal comes as early as it can, before the slow work of hashing.
        if submission.after:
            require_controller(outputs, "Waiting for another run")
        notify = recipients(submission.job.notify, aws, outputs)
        in_each_pool(jobs, lambda job: refuse(fit.shape_problems(job, outputs) + fit.access_problems(job, outputs)))
        refuse_credentials_in_requirements(submission.job)
        notices = uninstalled_requirements(submission.job, target)
        facts = in_each_pool(
            jobs, lambda job: once(("account", job.pool), lambda: read_account_facts(aws, _pool_for(job, target)))
        )
        in_each_pool(jobs, lambda job: refuse(account_problems(job, outputs, facts[outputs.pool_name(job.pool)])))
        uploads = find_uploads(submission, outputs)
        notices += link_notices(submission.local_inputs)

        def plan_for(job: Job) -> Plan:
            known, pool = facts[outputs.pool_name(job.pool)], _pool_for(job, target)
            plan = make_plan(job, outputs, submission.run_id, uploads, known, submission.resumed_from)
            plan = replace(plan, notices=plan.notices + notices)
            if not job.image:
                return plan
            image = plan_for_batch(job, target, pool.node, build=submission.build, push=submission.push)
            return _with_image(replace(plan, notices=plan.notices + image.notices), image.name, aws, pool)

        return with_dependencies(with_fallbacks(list(in_each_pool(jobs, plan_for).values())), submission, notify)

    def build(self, submission: Submission, plan: Plan) -> Plan:
        plans = [plan, *plan.fallbacks]
        unbuilt = [each for each in plans if each.record.digests["image"].endswith(NOT_PUSHED_YET)]
        if not unbuilt:
            return plan
        job, target = submission.job, submission.target
        # The project has one image, and the plan has found that it suits every pool.
        image = provide_for_batch(
            job, target, pool_of(unbuilt[0].record).node, build=submission.build, push=submission.push
        )
        return with_fallbacks([_with_image(each, image, target.aws, pool_of(each.record)) for each in plans])

    def submit(self, submission: Submission, plan: Plan, on_recorded: Callable[[], None]) -> None:
        send_run(submission.target.aws, plan, on_recorded)

    def watch(self, store: Store, record: RunRecord, aws: Aws | None) -> Watcher:
        if isinstance(store, FolderStore):  # A copy that was downloaded.
            return FolderWatcher(store, record)
        assert aws and isinstance(store, S3Store)
        return watcher_for(aws.in_region(record.region), store, record)

    def describe_location(self, record: RunRecord) -> str:
        assert record.batch
        pools = " or ".join([str(record.pool), *record.batch.fallbacks])
        if record.batch.fallbacks or pool_of(record).spot_types:
            return f"{record.stack}, pool {pools}"
        return f"{record.instance_type} in {record.stack}, pool {pools}"

    def recipients(self, notify: Sequence[str], target: Target) -> list[str]:
        assert target.stack_outputs
        return recipients(notify, target.aws, target.stack_outputs)

    def sweep_location(self, target: Target, sweep_id: str, folder: Path) -> str:
        assert target.stack_outputs
        require_controller(target.stack_outputs, "A sweep")
        return f"s3://{target.stack_outputs.bucket}/runs/{sweep_id}"

    def trials_at_once(self, job: Job, asked: int | None, trials: int) -> int:
        return min(asked or _TRIALS_AT_ONCE, trials)

    def start_sweep(self, sweep: SweepRecord, store: Store, *, attached: bool) -> None:
        assert isinstance(store, S3Store)
        store_sweep(sweep, store)

    def reconcile_sweep(self, store: Store, aws: Aws | None) -> None:
        if aws and isinstance(store, S3Store):
            reconcile_now(aws, store)

    def pinned_image(self, record: RunRecord, job: Job, target: Target) -> str | None:
        if not record.batch:
            return None
        had, pool = record.digests["image"], _pool_for(job, target)
        if record.job["image"]:
            return had
        # It had its pool's. Another pool's may be made for other hardware, so there the run takes that.
        is_same_pool = pool.queue == pool_of(record).queue
        if is_same_pool and had != pool.image and all(pool_of(record, n).image == had for n in record.batch.fallbacks):
            say(f"The pool's image has changed since, so the earlier one is used. For today's: --image {pool.image}")
            return had
        if had != pool.image:
            say(f"The image is the pool's own, and not the one that run {record.id} had. For that: --image {had}")
        return None

    def open_shell(self, store: Store, record: RunRecord, aws: Aws | None, request: ShellRequest) -> ShellResult:
        assert aws
        return open_shell_on_batch(aws.in_region(record.region), store, record, request)

    def image_of(self, job: Job, target: Target) -> str | None:
        if not job.image:
            return None
        node = _pool_for(job, target).node
        name = plan_for_batch(job, target, node, build=True, push=True).name
        return provide_for_batch(job, target, node, build=True, push=True) if name.endswith(NOT_PUSHED_YET) else name


def _pool_for(job: Job, target: Target) -> PoolOutputs:
    outputs = target.stack_outputs
    assert outputs
    return outputs.pools[outputs.pool_name(job.pool)]


def _with_image(plan: Plan, image: str, aws: Aws, pool: PoolOutputs) -> Plan:
    definition = None if image == pool.image else derived_definition(aws, pool, image)
    return with_own_image(plan, image, definition)
