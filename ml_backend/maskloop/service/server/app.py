"""The HTTP routes. They parse, call the backend and answer."""

import threading
from typing import Any

import orjson
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from maskloop.service.server import addon_routes
from maskloop.service.server.backend import Backend
from maskloop.service.server.bodies import read_body
from maskloop.service.server.guard import Guard
from maskloop.service.server.messages import (
    MAX_PREDICT_BYTES,
    Event,
    Predict,
    Setup,
    parse,
)
from maskloop.service.server.pages import page_routes
from maskloop.service.status.metrics import Metrics
from maskloop_core.errors import MaskloopError


def create_app(backend: Backend, model_is_ready: threading.Event) -> FastAPI:
    context = backend.context
    guard, metrics = Guard(context.settings.credentials), Metrics(context.workspace, context.queue)

    async def check_caller(request: Request) -> None:
        guard.check(request.scope["path"], request.headers)

    app = FastAPI(openapi_url=None, dependencies=[Depends(check_caller)])

    # /health, /setup and /webhook have deadlines of a second or so, and never wait for a free thread.
    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "UP", "model_ready": model_is_ready.is_set()})

    @app.post("/setup")
    async def setup(request: Request) -> Response:
        return _json({"model_version": backend.setup(parse(Setup, await read_body(request)).project_key)})

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        return await run_in_threadpool(answer, await read_body(request, MAX_PREDICT_BYTES))

    def answer(body: bytes) -> Response:
        message = parse(Predict, body)
        with metrics.timing("click" if message.params.context else "prelabel"):
            return _json({"results": backend.predict(message)})

    @app.post("/webhook")
    async def webhook(request: Request) -> Response:
        event = parse(Event, await read_body(request))
        backend.fit(
            event.project_key, now=event.action == "START_TRAINING" and guard.is_authorised(request.headers)
        )
        return _json({"status": "ok"})

    @app.exception_handler(MaskloopError)
    async def explain(_: Request, error: MaskloopError) -> Response:
        return _json({"detail": str(error)}, 400)

    @app.exception_handler(Exception)
    async def apologise(_: Request, error: Exception) -> Response:
        cause = isinstance(error, OSError) and error.strerror  # such as a full disk; it holds no path
        cause = cause or f"An unexpected {type(error).__name__}"
        return _json({"detail": f"{cause}; the backend's log has the details."}, 500)

    app.include_router(page_routes(context, metrics))
    app.include_router(addon_routes.router)
    return app


def _json(content: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")
