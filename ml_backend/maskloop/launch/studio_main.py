"""The process of our own Label Studio: the stock server, plus the settings that no variable reaches."""

import sys
from collections.abc import Callable
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseNotFound

from maskloop.processes import end_with_parent

View = Callable[[HttpRequest], HttpResponse]


def refuse_tips(get_response: View) -> View:
    """The tips route fetches from GitHub whenever a page asks for it."""
    return lambda request: HttpResponseNotFound() if "heidi-tips" in request.path else get_response(request)


def follow_images(get_response: View) -> View:
    """Serve a task's image from wherever its pixels are now, and never other pixels in its place."""

    def view(request: HttpRequest) -> HttpResponse:
        if request.path.rstrip("/").endswith("/local-files") and "d" in request.GET:
            # Imported late, so that the server starts no slower.
            from maskloop.studio.catalog import ServedImages
            from maskloop_core.errors import UnreadableImageError

            served, request.GET = ServedImages(Path(settings.LOCAL_FILES_DOCUMENT_ROOT)), request.GET.copy()
            try:
                request.GET["d"] = served.locate(request.GET["d"]).relative_to(served.root).as_posix()
            except UnreadableImageError:
                request.GET["d"] = "missing"  # Label Studio still checks the login, and then answers 404
        return get_response(request)

    return view


def main() -> None:
    end_with_parent()
    from label_studio import server

    sys.path.insert(0, server.LS_PATH)  # its settings import its apps as top-level packages
    settings.MIDDLEWARE[:0] = [f"{__name__}.refuse_tips", f"{__name__}.follow_images"]
    # Browsers share cookies between the ports of a host, so two workspaces would log each other out.
    settings.SESSION_COOKIE_NAME = f"sessionid-{sys.argv[sys.argv.index('--port') + 1]}"
    # By default, a Submit that meets another write fails with "database is locked".
    settings.DATABASES["default"]["OPTIONS"] = {
        "timeout": 60,
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode=WAL;",
    }
    server.main()


if __name__ == "__main__":
    main()
