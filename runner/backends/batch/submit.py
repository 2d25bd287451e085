"""Plans a Batch job and sends it, exactly once."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from ...base.aws import Aws
from ...contract.run_folder import RECORD_NAME
from ...contract.stores import S3Store
from ...errors import RankyardError
from ..plan import Plan
from ..submission import Order
from . import blobs, fit
from .price import price_per_hour
from .quota import vcpu_quota
from .request import Facts, account_problems, make_plan, refuse
from .uploads import gather
from .watcher import jobs_named

_SEND_PAUSES = (0.5, 1, 2, 4, 8, 16)
_LOOK_PAUSES = (0.5, 1, 2, 4)  # A new job takes a moment to be listed.


def plan(order: Order) -> Plan:
    job, aws, outputs = order.job, order.target.aws, order.target.stack_outputs
    assert outputs
    pool = outputs.pools[outputs.pool_name(job.pool)]
    # Each refusal comes as early as it can, before the slow work of hashing and building.
    refuse(fit.shape_problems(job, outputs) + fit.access_problems(job, outputs))
    with ThreadPoolExecutor() as threads:
        quota = threads.submit(vcpu_quota, aws, pool.node.instance_type)
        price = threads.submit(price_per_hour, aws, pool)
        facts = Facts(aws.caller, quota.result(), price.result())
    refuse(account_problems(job, outputs, facts))
    cargo = gather(order, outputs)
    refuse(fit.data_problems(job, outputs, cargo.sizes))
    if job.image:
        from ...images.resolve import image_for_batch
        from .definitions import derived_definition

        image = image_for_batch(job, order.target, pool, build=order.build, push=order.push, dry_run=order.dry_run)
        definition = None if image == pool.image else derived_definition(aws, pool, image)
        facts = replace(facts, image=image, definition=definition)
    return make_plan(job, outputs, order.run_id, cargo, facts, order.resumed_from)


def submit(order: Order, planned: Plan) -> None:
    aws, record = order.target.aws, planned.record
    assert record.batch
    run = S3Store(planned.location, aws.client("s3"))
    blobs.send(S3Store(f"s3://{run.bucket}/blobs", run.client), planned.parcels)
    keys, _, key_name = planned.spec.key.rpartition("/")
    S3Store(keys, run.client).write(key_name, os.urandom(32))
    if planned.definition:
        from .definitions import register

        register(aws, planned.definition)
    # Before the job too, so that it can be found and cancelled whenever this process dies.
    run.write(RECORD_NAME, record.to_json())
    order.remember(planned)
    record.batch.job_id = submit_once(aws, planned.request)
    run.write(RECORD_NAME, record.to_json())


def submit_once(aws: Aws, request: dict[str, Any]) -> str:
    """SubmitJob has no idempotency token, so after a lost reply look for the job before sending again."""
    queue, name, in_doubt = request["jobQueue"], request["jobName"], False
    for pause in _SEND_PAUSES:
        try:
            job_id = str(aws.hasty_client("batch").submit_job(**request)["jobId"])
        except (ClientError, ConnectionError, HTTPClientError) as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 500
            if status < 500 and status != 429:
                raise
            in_doubt |= status != 429
            for wait in _LOOK_PAUSES if status != 429 else ():
                time.sleep(wait)
                if found := jobs_named(aws, queue, name):
                    return found[0]
            time.sleep(pause)
        else:
            for twin in set(jobs_named(aws, queue, name)) - {job_id} if in_doubt else ():
                aws.client("batch").terminate_job(jobId=twin, reason=f"A duplicate of {job_id}")
            return job_id
    raise RankyardError(
        f"Batch did not take the job. Before you submit again, see if it started: rankyard status {name}"
    )
