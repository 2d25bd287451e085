"""rankyard serve: the stack's server, on this machine."""

from typing import Annotated, Any

import typer

from ..flags import options


def serve(
    *,
    model: Annotated[
        str, typer.Option("--model", help="A folder, a run, a checkpoint, an s3:// prefix or a name on the hub.")
    ],
    task: Annotated[
        str | None, typer.Option(help="embed gives the vectors of any encoder. Default: the model's own task.")
    ] = None,
    pooling: Annotated[
        str | None, typer.Option(help="For embed: mean, cls or max. Default: the model's own, else mean.")
    ] = None,
    query_prefix: Annotated[
        str | None, typer.Option(help="What an embedder reads before a query. Default: its own prompt.")
    ] = None,
    document_prefix: Annotated[str | None, typer.Option(help="The same for a document.")] = None,
    precision: Annotated[str, typer.Option(help="As for `predict`. int8 is the fastest on a CPU.")] = "auto",
    truncate: Annotated[
        bool, typer.Option("--truncate", help="Cut long texts for clients that do not ask, instead of refusing them.")
    ] = False,
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="The port; 0 takes a free one.")] = 8080,
    where: options.StackFlags,
) -> None:
    """Serve a model over HTTP on this machine."""
    from importlib.util import find_spec

    from ...errors import missing_extra

    if not all(map(find_spec, ("fastapi", "uvicorn", "torch", "transformers"))):
        raise missing_extra("serve", "Serving")
    from ...bert.settings import Settings
    from ...bert_jobs.models import resolve_model
    from ...bert_jobs.options import require_task
    from ...contract.storage.stores import S3Store
    from ...serve import server, sources

    # Bad values are refused before anything is downloaded.
    if task is not None:
        require_task(task)
    given: dict[str, Any] = {"pooling": pooling, "query_prefix": query_prefix, "document_prefix": document_prefix}
    given["precision"] = precision
    Settings(**given)
    found = resolve_model(model, where.target())
    # The store's client has the profile and region of the run or the stack.
    with sources.fetched(found.location, found.store.client if isinstance(found.store, S3Store) else None) as folder:
        server.serve(str(folder), host, port, name=model, task=task, truncate=truncate, **given)
