"""The HTTP side: GET /, POST /predict and POST /v1/embeddings."""

import asyncio
import hmac

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .batching import Batcher
from .embeddings import embeddings_json, openai_error, parse_embeddings_request
from .formats import MAX_BODY_BYTES, BadInput, BadRequest, Prediction, PredictRequest, parse_request, result_json

MAX_WAITING_INPUTS = 4096  # More than the queue worker alone can have waiting.
BODY_SECONDS = 30
_RETRY_HEADERS = {"Retry-After": "1"}


def create_app(token: str | None = None) -> FastAPI:
    """Create the web application, which answers 503 until `app.state.batcher` is set.

    With a token, a request must bear it. Only the health check need not, as a load balancer's cannot.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False, exception_handlers={HTTPException: _error_response})
    app.state.batcher, app.state.token = None, token
    # Plain routes: the body is parsed as a queue message is, so there is nothing for FastAPI to inject.
    for prefix in ("", "/{prefix:path}"):  # A shared load balancer passes on the path that its rule matched.
        app.add_route(f"{prefix}/", _health, ["GET"])
        app.add_route(f"{prefix}/predict", _predict, ["POST"])
        app.add_route(f"{prefix}/v1/embeddings", _embeddings, ["POST"])
    return app


async def _health(request: Request) -> Response:
    model = _ready(request).model
    return JSONResponse({"model": model.name, "task": model.task} if _is_admitted(request) else {})


def _is_admitted(request: Request) -> bool:
    if (token := request.app.state.token) is None:
        return True
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), token.encode())


async def _predict(request: Request) -> Response:
    body = await _read_body(request)
    model = _ready(request).model
    try:
        parsed = parse_request(body)
        predictions = await _answer(request, parsed)
    except BadRequest as error:
        raise HTTPException(422, str(error)) from None
    return Response(result_json(parsed.id, model.name, model.task, predictions), media_type="application/json")


async def _embeddings(request: Request) -> Response:
    body = await _read_body(request)
    model = _ready(request).model
    if model.task != "embed":
        raise HTTPException(
            400,
            f"The model {model.name} gives no embeddings, as its task is {model.task}. Use POST /predict, or serve "
            "its encoder with --task embed, or on a stack service.modelTask: embed.",
        )
    try:
        parsed = parse_embeddings_request(body, model.dimensions)
        predictions = await _answer(request, parsed.as_predict_request())
    except BadInput as error:
        raise HTTPException(400, f"input.{error.index} {error.problem}") from None
    except BadRequest as error:
        raise HTTPException(400, str(error)) from None
    return Response(embeddings_json(parsed, model.name, predictions), media_type="application/json")


async def _error_response(request: Request, error: HTTPException) -> Response:
    if "/v1/" in request.url.path:
        return JSONResponse(openai_error(error.status_code, error.detail), error.status_code, error.headers)
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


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


async def _read_body(request: Request) -> bytes:
    if not _is_admitted(request):
        headers = {"WWW-Authenticate": "Bearer", "Connection": "close"}
        raise HTTPException(401, "This server needs its token, in the header Authorization: Bearer TOKEN.", headers)
    too_large = f"The body is over {MAX_BODY_BYTES} bytes. Split it into several requests."
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, too_large)
    except (TimeoutError, ClientDisconnect):
        too_slow = f"The body did not arrive within {BODY_SECONDS} seconds."
        raise HTTPException(408, too_slow, {"Connection": "close"}) from None
    return bytes(body)
