"""Whether a node's disk holds the image, the inputs and the checkpoints."""

import re
from collections import Counter
from dataclasses import dataclass

from ..backends.batch.planning.disk import system_bytes
from ..base.aws import Aws
from ..base.units import GIB
from ..contract.run.checkpoints import MANIFESTS
from ..contract.storage.stores import S3Store
from ..contract.text import show_bytes
from ..outputs import PoolOutputs, StackOutputs
from .findings import Finding
from .image import ImageSize

_NEARLY_FULL = 0.85
_RUNS_TO_TRY = 5


@dataclass(frozen=True)
class CheckpointSize:
    run_id: str
    size: int


def earlier_checkpoints(aws: Aws, stack: StackOutputs, name: str) -> CheckpointSize | None:
    """The room that the newest run of this name needed: the checkpoints that it kept, and one being written."""
    request = {"Bucket": stack.bucket, "Prefix": f"runs/{name}-", "Delimiter": "/"}
    ids = [item["Prefix"].split("/")[1] for item in aws.pages("s3", "list_objects_v2", "CommonPrefixes", **request)]
    namesakes = [run_id for run_id in ids if re.fullmatch(r"-\d{8}-\d{6}-\w+", run_id.removeprefix(name))]
    for run_id in sorted(namesakes, reverse=True)[:_RUNS_TO_TRY]:
        sizes: Counter[str] = Counter()
        for file, entry in S3Store(f"s3://{stack.bucket}/runs/{run_id}", aws.client("s3")).list("checkpoints/").items():
            if not file.startswith(MANIFESTS):
                sizes[file.split("/")[1]] += entry.size
        if sizes:
            return CheckpointSize(run_id, sizes.total() + max(sizes.values()))
    return None


def check_disk(
    pool: PoolOutputs, pool_name: str, image: ImageSize | None, inputs: int | None, checkpoints: CheckpointSize | None
) -> list[Finding]:
    root: dict[str, int | None] = {
        "the system": system_bytes(pool.node.gpus),
        # While an image is pulled, the disk holds it both packed and unpacked.
        "the unpacked image": image.unpacked if image else None,
        "its download": image.packed if image else 0,
    }
    work: dict[str, int | None] = {"inputs": inputs}
    if checkpoints:
        work[f"checkpoints like those of {checkpoints.run_id}"] = checkpoints.size
    spare = "to spare" if checkpoints else "for checkpoints, whose size no earlier run shows"
    enlarge = f"Raise pools.{pool_name}.rootVolumeGiB to {{}} or more."
    if not pool.scratch_gib:
        return [weigh("Disk", pool.disk_gib, root | work, spare, enlarge)]
    return [
        weigh("Disk", pool.disk_gib, root, "to spare", enlarge),
        weigh("Scratch disk", pool.scratch_gib, work, spare, "Use an instance type with {} GiB of NVMe or more."),
    ]


def weigh(name: str, gib: int, needs: dict[str, int | None], spare: str, enlarge: str) -> Finding:
    total = sum(size or 0 for size in needs.values())
    parts = ", ".join(f"{what} {show_bytes(size)}" for what, size in needs.items() if size)
    detail = f"A node needs {show_bytes(total)} of its {gib} GiB" + (f": {parts}." if parts else ".")
    if total > gib * GIB * _NEARLY_FULL:
        remedy = enlarge.format(int(total / _NEARLY_FULL / GIB) + 1)
        return Finding(name, "fail" if total > gib * GIB else "warn", detail, remedy)
    if unknown := [what for what, size in needs.items() if size is None]:
        detail += f" The size of {' and of '.join(unknown)} is unknown."
        return Finding(name, "unknown", detail, "See the findings above, or measure the free disk with --probe.")
    return Finding(name, "pass", f"{detail} That leaves {show_bytes(gib * GIB - total)} {spare}.")
