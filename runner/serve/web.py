"""The HTTP side: our own GET / and POST /predict, and the routes of `dialects`."""

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .batching import Batcher
from .dialects import Exchange, cohere, openai, tei
from .formats import (
    MAX_BODY_BYTES,
    MAX_BULK_BYTES,
    BadInput,
    BadRequest,
    Prediction,
    PredictRequest,
    parse_request,
    result_of,
)
from .metrics import Metrics

if TYPE_CHECKING:
    from .model import ServedModel

MAX_WAITING_INPUTS = 4096  # More than the queue worker alone can have waiting.
BODY_SECONDS = 30
_RETRY_HEADERS = {"Retry-After": "1"}


class _Route(NamedTuple):
    read: Callable[[bytes, "ServedModel", bool], Exchange]  # It is also told whether to cut long texts unasked.
    error: Callable[[int, str], Any]
    refusal: int = 422
    max_bytes: int = MAX_BULK_BYTES


def _own_request(body: bytes, model: "ServedModel", truncate: bool) -> Exchange:
    request = parse_request(body)
    return Exchange(request, lambda predictions: result_of(request.id, model.name, model.task, predictions))


def _own_error(status: int, message: str) -> Any:
    return {"detail": message}


# A path comes before any that it ends in.
_POSTS = {
    "/predict": _Route(_own_request, _own_error, max_bytes=MAX_BODY_BYTES),
    "/v1/embeddings": _Route(openai.embeddings, openai.error, 400),
    "/v2/rerank": _Route(cohere.rerank, cohere.error, 400),
    "/rerank": _Route(tei.rerank, tei.error),
    "/embed": _Route(tei.embed, tei.error),
    "/": _Route(tei.embed_or_rerank, tei.error),
}


def create_app(token: str | None = None, *, truncate: bool = False) -> FastAPI:
    """Create the web application, which answers 503 until `app.state.batcher` is set.

    With a token, a request must bear it. Only the health check need not, as a load balancer's cannot.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers={HTTPException: _error_response})
    app.state.batcher, app.state.token, app.state.truncate, app.state.metrics = None, token, truncate, Metrics()
    gets = {"/": _health, "/health": _health, "/info": _info, "/metrics": _metrics, "/v1/models": _models}
    # Plain routes: the body is parsed as a queue message is, so there is nothing for FastAPI to inject.
    for prefix in ("", "/{prefix:path}"):  # A shared load balancer passes on the path that its rule matched.
        for path, route in _POSTS.items():
            app.add_route(prefix + path, _posting(route), ["POST"])
        for path, answer in gets.items():
            app.add_route(prefix + path, answer, ["GET"])
    return app


async def _health(request: Request) -> Response:
    model = _ready(request).model
    return JSONResponse({"model": model.name, "task": model.task} if _is_admitted(request) else {})


async def _info(request: Request) -> Response:
    _require_token(request)
    return JSONResponse(tei.info(_ready(request).model, request.app.state.truncate, MAX_WAITING_INPUTS))


async def _metrics(request: Request) -> Response:
    _require_token(request)
    text = request.app.state.metrics.text(_ready(request).waiting_inputs)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


async def _models(request: Request) -> Response:
    _require_token(request)
    return JSONResponse(openai.models(_ready(request).model))


def _is_admitted(request: Request) -> bool:
    if (token := request.app.state.token) is None:
        return True
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), token.encode())


def _require_token(request: Request) -> None:
    if not _is_admitted(request):
        headers = {"WWW-Authenticate": "Bearer", "Connection": "close"}
        raise HTTPException(401, "This server needs its token, in the header Authorization: Bearer TOKEN.", headers)


def _posting(route: _Route) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        try:
            return await _exchange(request, route)
        except HTTPException as error:
            request.app.state.metrics.note_failure(error.status_code)
            return JSONResponse(route.error(error.status_code, error.detail), error.status_code, error.headers)

    return answer


async def _exchange(request: Request, route: _Route) -> Response:
    _require_token(request)
    body, state, began = await _read_body(request, route.max_bytes), request.app.state, time.monotonic()
    try:
        exchange = route.read(body, _ready(request).model, state.truncate)
        state.metrics.note_request(inputs := len(exchange.request.inputs))
        predictions = await _answer(request, exchange.request)
    except BadInput as error:
        raise HTTPException(route.refusal, f"{exchange.inputs_key}.{error.index} {error.problem}") from None
    except BadRequest as error:
        raise HTTPException(route.refusal, str(error)) from None
    state.metrics.note_success(inputs, time.monotonic() - began)
    return Response(json.dumps(exchange.reply(predictions), separators=(",", ":")), media_type="application/json")


async def _error_response(request: Request, error: HTTPException) -> Response:
    form = openai.error if "/v1/" in request.url.path else _own_error
    return JSONResponse(form(error.status_code, error.detail), error.status_code, error.headers)


def _ready(request: Request) -> Batcher:
    batcher: Batcher | None = request.app.state.batcher
    if batcher is None or batcher.broken:
        raise HTTPException(503, "The model is not loaded. Try again shortly.", _RETRY_HEADERS)
    return batcher


async def _answer(request: Request, parsed: PredictRequest) -> list[Prediction]:
    """Wait for the model. If the client leaves first, the model gives its request up."""
    batcher = _ready(request)
    if batcher.waiting_inputs >= MAX_WAITING_INPUTS:
        raise HTTPException(429, f"{MAX_WAITING_INPUTS} inputs are waiting already. Try again shortly.", _RETRY_HEADERS)
    reply = asyncio.wrap_future(batcher.submit(parsed))
    departure = asyncio.ensure_future(request.receive())  # After the body, the only message is the disconnect.
    try:
        await asyncio.wait((reply, departure), return_when=asyncio.FIRST_COMPLETED)
    finally:
        departure.cancel()
        reply.cancel()
    if reply.cancelled():
        raise HTTPException(408, "The client left before its answer.")
    if reply.exception() and not isinstance(reply.exception(), BadRequest):
        raise HTTPException(500, "The model failed on this request. The server's log says why.")
    return reply.result()


async def _read_body(request: Request, max_bytes: int) -> bytes:
    too_large = f"The body is over {max_bytes} bytes. Split it into several requests."
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise HTTPException(413, too_large)
    except (TimeoutError, ClientDisconnect):
        too_slow = f"The body did not arrive within {BODY_SECONDS} seconds."
        raise HTTPException(408, too_slow, {"Connection": "close"}) from None
    return bytes(body)
