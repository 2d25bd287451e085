"""rankyard kernels."""

from typing import Annotated

import typer

from ..flags.options import Backend, Json, Pool, StackFlags


def kernels(
    *,
    model: Annotated[str | None, typer.Option(help="Take this model's shape. Default: BERT-base's.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Rows in a step, on one GPU. Default: 32.")] = None,
    max_length: Annotated[int | None, typer.Option(help="Tokens in a row. Default: 128.")] = None,
    precision: Annotated[str | None, typer.Option(help="auto, fp32, bf16 or fp16. Default: auto.")] = None,
    pool: Pool = None,
    image: Annotated[str | None, typer.Option(help="An image for Docker and Batch. Default: the pool's.")] = None,
    backend: Backend = None,
    where: StackFlags,
    as_json: Json = False,
) -> None:
    """Test and time each choice of --kernels. It takes one GPU, here or in a pool."""
    from ...bert_jobs.kernels import kernels_job
    from ..flags.options import LaunchFlags
    from .launch import launch_and_follow

    target = where.target(backend)
    job = kernels_job(model, target, batch_size=batch_size, max_length=max_length, precision=precision)
    launch_and_follow(job.replace(pool=pool, image=image), target, LaunchFlags(backend=backend, as_json=as_json))
