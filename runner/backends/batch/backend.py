"""The batch backend: asks AWS for what the plan needs, then sends it and watches it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ...base.aws import Aws
from ...contract.stores import FolderStore, Store
from ...errors import refuse
from ...images.resolve import NOT_PUSHED_YET, plan_for_batch, provide_for_batch, uninstalled_requirements
from ...jobs.job import Job
from ...jobs.requirements import check_requirements
from ...outputs import PoolOutputs
from ...target import Target
from ..backend import Backend, Watcher
from ..folder_watcher import FolderWatcher
from ..plan import Plan
from ..record import RunRecord
from ..submission import Submission
from . import fit
from .definitions import derived_definition
from .price import price_per_hour
from .quota import vcpu_quota
from .request import AccountFacts, account_problems, make_plan, with_own_image
from .submit import send_run
from .uploads import find_uploads
from .watcher import BatchWatcher


class BatchBackend(Backend):
    on_stack = True
    uses_image = True

    def plan(self, submission: Submission) -> Plan:
        job, target = submission.job, submission.target
        aws, outputs, pool = target.aws, target.stack_outputs, _pool_of(job, target)
        assert outputs
        # Each refusal comes as early as it can, before the slow work of hashing.
        refuse(fit.shape_problems(job, outputs) + fit.access_problems(job, outputs))
        notices = check_requirements(job, on_stack=True) + uninstalled_requirements(job, target)
        with ThreadPoolExecutor() as threads:
            quota = threads.submit(vcpu_quota, aws, pool.node.instance_type)
            price = threads.submit(price_per_hour, aws, pool)
            facts = AccountFacts(aws.caller, quota.result(), price.result())
        refuse(account_problems(job, outputs, facts))
        uploads = find_uploads(submission, outputs)
        plan = make_plan(job, outputs, submission.run_id, uploads, facts, submission.resumed_from)
        plan = replace(plan, notices=plan.notices + notices)
        if not job.image:
            return plan
        image = plan_for_batch(job, target, pool.node, build=submission.build, push=submission.push)
        return _with_image(replace(plan, notices=plan.notices + image.notices), image.name, aws, pool)

    def build(self, submission: Submission, plan: Plan) -> Plan:
        if not plan.record.digests["image"].endswith(NOT_PUSHED_YET):
            return plan
        job, target = submission.job, submission.target
        pool = _pool_of(job, target)
        image = provide_for_batch(job, target, pool.node, build=submission.build, push=submission.push)
        return _with_image(plan, image, target.aws, pool)

    def submit(self, submission: Submission, plan: Plan, on_recorded: Callable[[], None]) -> None:
        send_run(submission.target.aws, plan, on_recorded)

    def watch(self, store: Store, record: RunRecord, aws: Aws | None) -> Watcher:
        if isinstance(store, FolderStore):  # A copy that was downloaded.
            return FolderWatcher(store, record)
        assert aws
        return BatchWatcher(aws.in_region(record.region), store, record)

    def describe_location(self, record: RunRecord) -> str:
        return f"{record.instance_type} in {record.stack}, pool {record.pool}"

    def image_of(self, job: Job, target: Target) -> str | None:
        if not job.image:
            return None
        node = _pool_of(job, target).node
        name = plan_for_batch(job, target, node, build=True, push=True).name
        return provide_for_batch(job, target, node, build=True, push=True) if name.endswith(NOT_PUSHED_YET) else name


def _pool_of(job: Job, target: Target) -> PoolOutputs:
    outputs = target.stack_outputs
    assert outputs
    return outputs.pools[outputs.pool_name(job.pool)]


def _with_image(plan: Plan, image: str, aws: Aws, pool: PoolOutputs) -> Plan:
    definition = None if image == pool.image else derived_definition(aws, pool, image)
    return with_own_image(plan, image, definition)
