"""Runs inside Label Studio: puts the script on its pages, and serves the routes that go with it."""

import re
from collections.abc import Callable

from core.utils.params import get_env
from django.conf import settings
from django.core.servers.basehttp import WSGIRequestHandler
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.static import serve
from ml.api import MLBackendInteractiveAnnotating
from ml.models import MLBackend
from ml.serializers import MLInteractiveAnnotatingRequest
from rest_framework.authtoken.models import Token
from rest_framework.request import Request
from users.functions import login

from . import SCRIPTS, SCRIPTS_ROUTE, exports, links

_APP_MARK = b'id="app-settings"'  # only on Label Studio's own pages, never on an uploaded one


class AddOnMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response
        # Headers and body leave separately, and the body would wait 40 ms for the headers' acknowledgement.
        WSGIRequestHandler.disable_nagle_algorithm = True
        exports.install()

    def __call__(self, request: HttpRequest) -> HttpResponse:
        path = request.path_info
        if path == SCRIPTS_ROUTE:
            return JsonResponse({"addon": "maskloop"})  # tells `maskloop connect` which instructions to write
        if found := re.fullmatch(rf"{SCRIPTS_ROUTE}(\w+\.js)", path):
            return _script(request, found[1])
        if found := re.fullmatch(rf"{links.LINK_ROUTE}([0-9]{{1,12}})/([0-9]{{1,12}})/([0-9a-f]+)", path):
            return _open_label_stream(request, int(found[1]), int(found[2]), found[3])
        return _with_script(self._get_response(request))

    def process_view(
        self, request: HttpRequest, view: Callable, _: tuple, named: dict
    ) -> HttpResponse | None:
        is_click = getattr(view, "view_class", None) is MLBackendInteractiveAnnotating
        return _Gestures.as_view()(request, **named) if is_click and "gesture" in request.GET else None


def _script(request: HttpRequest, name: str) -> HttpResponse:
    response = serve(request, name, SCRIPTS)
    response["Cache-Control"] = "no-cache"  # so that an upgrade takes effect
    return response


def _with_script(response: HttpResponse) -> HttpResponse:
    is_page = not response.streaming and response.get("Content-Type", "").startswith("text/html")
    if is_page and _APP_MARK in response.content:
        tag = f'<script type="module" src="{settings.HOSTNAME}{SCRIPTS_ROUTE}main.js"></script>'
        response.content = response.content.replace(b"</head>", f"{tag}</head>".encode(), 1)
    return response


def _open_label_stream(request: HttpRequest, project_id: int, expiry_s: int, signature: str) -> HttpResponse:
    """A link that has expired leads to the same place, by way of the login page."""
    token = Token.objects.filter(key=get_env("USER_TOKEN"), user__is_active=True).first()
    if token and links.is_valid(token.key, project_id, expiry_s, signature):
        login(request, token.user, backend="django.contrib.auth.backends.ModelBackend")
    return HttpResponseRedirect(f"{settings.HOSTNAME}/projects/{project_id}/data?labeling=1")


class _Gestures(MLBackendInteractiveAnnotating):
    """The stock route and its permissions, without the task's annotations, which gestures do not need."""

    def post(self, request: Request, pk: int) -> HttpResponse:
        backend = get_object_or_404(MLBackend.objects.select_related("project"), pk=pk, is_interactive=True)
        self.check_object_permissions(request, backend)
        question = MLInteractiveAnnotatingRequest(data={"task": request.data.get("task")})
        question.is_valid(raise_exception=True)
        task = get_object_or_404(
            backend.project.tasks.values("id", "data"), pk=question.validated_data["task"]
        )
        answer = backend.api.make_predictions([task], backend.project, request.data.get("context"))
        results = None if answer.is_error else answer.response.get("results")
        return JsonResponse({"data": results[0]} if results else {"errors": [answer.error_message]})
