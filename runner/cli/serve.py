"""rankyard serve: the stack's server, on this machine."""

from typing import Annotated

import typer

from . import options
from .groups import with_groups


def serve(
    *,
    model: Annotated[
        str, typer.Option("--model", help="A folder, a run, a checkpoint, an s3:// prefix or a name on the hub.")
    ],
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="The port; 0 takes a free one.")] = 8080,
    where: options.StackFlags,
) -> None:
    """Serve a model over HTTP on this machine."""
    from importlib.util import find_spec

    from ..errors import missing_extra

    if not all(map(find_spec, ("fastapi", "uvicorn", "torch", "transformers"))):
        raise missing_extra("serve", "Serving")
    from ..bert_jobs.models import resolve_model
    from ..contract.stores import S3Store
    from ..serve import server, sources

    found = resolve_model(model, where.target())
    # The store's client has the profile and region of the run or the stack.
    with sources.fetched(found.location, found.store.client if isinstance(found.store, S3Store) else None) as folder:
        server.serve(folder, host, port, name=model)


def register(app: typer.Typer) -> None:
    app.command()(with_groups(serve))
