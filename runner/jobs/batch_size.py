"""Whether a training job's batch is large enough for its GPUs."""

import math

from ..contract.job.spec import Spec
from .job import BuiltInJob, Job

# With fewer, summing a base model's gradients takes a GPU longer than computing them.
_FEWEST_TOKENS = 2048


def batch_size_notices(job: Job, spec: Spec) -> list[str]:
    gpus = spec.nodes * min(spec.gpus_per_node, spec.ranks_per_node)
    if not isinstance(job, BuiltInJob) or not job.batch_shape or gpus < 2:
        return []
    rows, length = job.batch_shape
    if rows >= (enough := gpus * math.ceil(_FEWEST_TOKENS / length)):
        return []
    return [
        f"warning: --batch-size {rows} is over all ranks, so each of {gpus} GPUs gets at most {math.ceil(rows / gpus)} "
        f"row(s). They will mostly wait for each other, and may be slower than one. Use fewer GPUs, or raise "
        f"--batch-size to {enough} or more, and the learning rate with it."
    ]
