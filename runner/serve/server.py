"""Runs the server: it listens, loads the model, serves until a signal, and then drains."""

import gc
import logging
import os
import signal
import socket
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI

from ..contract.serving import TOKEN_VARIABLE
from ..errors import RankyardError
from .batching import Batcher
from .connections import TimedProtocol
from .web import create_app
from .worker import Worker

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 1024
_KEEP_ALIVE_SECONDS = 75  # Past the load balancer's 60, or it would send on a closing connection and answer 502.
_DRAIN_SECONDS = 60  # Within the 120 that ECS allows after SIGTERM.


def serve(
    model: str,
    host: str,
    port: int,
    *,
    name: str | None = None,
    task: str | None = None,
    truncate: bool = False,
    queue_url: str | None = None,
    results_prefix: str | None = None,
    **options: Any,
) -> None:
    """Serve `model` over HTTP, and from a queue if one is given. `options` are those of `predict`, such as `pooling`.

    Returns after SIGTERM or Ctrl-C, once every request that was accepted is answered.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    app = create_app(_token(), truncate=truncate)
    listener = _listen(host, port)
    web = web_server(app)
    # Off the main thread, uvicorn leaves signals to us, and answers health checks while the model loads.
    web_thread = threading.Thread(target=web.run, args=([listener],), name="web", daemon=True)
    web_thread.start()
    address = f"http://{host}:{listener.getsockname()[1]}"
    log.info("Loading %s.", name or model)
    from ..bert.hardware import cache_few_kernels, keep_freed_memory, on_one_thread  # torch takes seconds to import.
    from .loading import load

    cache_few_kernels()
    keep_freed_memory()
    with on_one_thread():
        served = load(model, name, task, **options)
    batcher = Batcher(served)
    worker = Worker(batcher, queue_url, results_prefix) if queue_url and results_prefix else None
    gc.freeze()  # Or each full collection walks through all of torch and transformers, and stalls every request.
    stopping = threading.Event()

    def stop(*_: object) -> None:
        web.should_exit = True
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    app.state.batcher = batcher
    log.info("Serving %s (%s) at %s", batcher.model.name, batcher.model.task, address)
    if worker:
        worker.run(stopping)
    while not batcher.broken and not stopping.wait(1):
        pass
    stop()
    web_thread.join()
    batcher.close()
    if batcher.broken:
        raise RankyardError("The model now fails on every request, as after a GPU fault. Start the server again.")


def _token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise RankyardError(f"${TOKEN_VARIABLE} is empty, which would admit anyone. Give it a value, or unset it.")
    return token and token.strip()  # A secret that was read from a file ends in a newline.


def web_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=TimedProtocol,
        log_level="warning",
        access_log=False,
        lifespan="off",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise RankyardError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # Connections inherit it. asyncio sets it only on sockets that it made, and without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
