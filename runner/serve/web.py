"""The HTTP side: GET / and POST /predict."""

import asyncio

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from .batching import Batcher
from .formats import MAX_BODY_BYTES, BadRequest, parse_request, result_json

MAX_WAITING_INPUTS = 4096  # More than the queue worker alone can have waiting.
BODY_SECONDS = 30
_RETRY_HEADERS = {"Retry-After": "1"}


def create_app() -> FastAPI:
    """Create the web application, which answers 503 until `app.state.batcher` is set."""
    app = FastAPI(openapi_url=None)
    app.state.batcher = None

    def ready() -> Batcher:
        batcher: Batcher | None = app.state.batcher
        if batcher is None or batcher.broken:
            raise HTTPException(503, "The model is not loaded. Try again shortly.", _RETRY_HEADERS)
        return batcher

    async def health(_request: Request) -> Response:
        predictor = ready().predictor
        return JSONResponse({"model": predictor.name, "task": predictor.task})

    async def predict(request: Request) -> Response:
        body = await _read_body(request)
        batcher = ready()
        if batcher.waiting_inputs >= MAX_WAITING_INPUTS:
            raise HTTPException(
                429, f"{MAX_WAITING_INPUTS} inputs are waiting already. Try again shortly.", _RETRY_HEADERS
            )
        try:
            parsed = parse_request(body)
            predictions = await asyncio.wrap_future(batcher.submit(parsed))
        except BadRequest as error:
            raise HTTPException(422, str(error)) from None
        except Exception:
            raise HTTPException(500, "The model failed on this request. The server's log says why.") from None
        result = result_json(parsed.id, batcher.predictor.name, batcher.predictor.task, predictions)
        return Response(result, media_type="application/json")

    # Plain routes: the body is parsed as a queue message is, so there is nothing for FastAPI to inject.
    app.add_route("/", health, ["GET"])
    app.add_route("/predict", predict, ["POST"])
    return app


async def _read_body(request: Request) -> bytes:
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
        raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)
