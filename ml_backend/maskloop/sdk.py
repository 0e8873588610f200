"""maskloop as a `LabelStudioMLBase`, for people who run `label-studio-ml start ml_backend`.

It serves both PyPI's label-studio-ml 1.0.9 and the current source.
"""

import threading
from functools import cache
from typing import Any

import flask
from fastapi import HTTPException
from label_studio_ml.model import LabelStudioMLBase

from maskloop.service.context import Context
from maskloop.service.server.backend import Backend
from maskloop.service.server.guard import Guard
from maskloop.service.server.messages import MAX_PREDICT_BYTES, Predict, Setup, parse
from maskloop.settings import service_settings
from maskloop.studio.api import Json
from maskloop.workspace import ProjectKey

_STARTING = threading.Lock()


class MaskloopModel(LabelStudioMLBase):
    """Holds no state: the SDK makes a new one for almost every request."""

    TRAIN_EVENTS = (
        *LabelStudioMLBase.TRAIN_EVENTS,
        "ANNOTATIONS_CREATED",
        "ANNOTATIONS_DELETED",
        "START_TRAINING",
    )

    def predict(self, tasks: list[Json], **_: Any) -> list[Json | list[Json]]:
        # From the request itself: 1.0.9 passes on neither the project nor its config.
        return backend().predict(parse(Predict, flask.request.get_data()))

    def fit(self, *positional: Any, **named: Any) -> Json:
        # 1.0.9 passes (tasks, event=, data=), in a process that ends straight afterwards.
        event, data = (named["event"], named["data"]) if "data" in named else positional
        backend().fit(ProjectKey.of(data["project"]), now=event == "START_TRAINING")
        backend().hints.pass_on()
        return {}


def backend() -> Backend:
    with _STARTING:
        return _backend()


@cache
def _backend() -> Backend:
    return Backend(Context(service_settings(None)))


def harden(app: flask.Flask) -> flask.Flask:
    """Give the SDK's server maskloop's guard and size limit, and make it report the serving round."""
    guard = Guard(backend().context.settings.credentials)
    app.config["MAX_CONTENT_LENGTH"] = MAX_PREDICT_BYTES

    @app.before_request
    def check_caller() -> tuple[Json, int, dict[str, str]] | None:
        try:
            guard.check(flask.request.path, flask.request.headers)
        except HTTPException as refusal:
            return {"detail": refusal.detail}, refusal.status_code, dict(refusal.headers or {})
        return None

    @app.after_request
    def report_version(response: flask.Response) -> flask.Response:
        if flask.request.path != "/setup" or response.status_code != 200:
            return response
        return flask.jsonify(
            model_version=backend().setup(parse(Setup, flask.request.get_data()).project_key)
        )

    return app
