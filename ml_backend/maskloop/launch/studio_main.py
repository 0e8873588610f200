"""The process of our own Label Studio: the stock server, plus two settings that no variable reaches."""

import sys
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseNotFound

from maskloop.processes import end_with_parent

View = Callable[[HttpRequest], HttpResponse]


def refuse_tips(get_response: View) -> View:
    """The tips route fetches from GitHub whenever a page asks for it."""
    return lambda request: HttpResponseNotFound() if "heidi-tips" in request.path else get_response(request)


def main() -> None:
    end_with_parent()
    from label_studio import server

    sys.path.insert(0, server.LS_PATH)  # its settings import its apps as top-level packages
    settings.MIDDLEWARE.insert(0, f"{__name__}.refuse_tips")
    # By default, a Submit that meets another write fails with "database is locked".
    settings.DATABASES["default"]["OPTIONS"] = {
        "timeout": 60,
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode=WAL;",
    }
    server.main()


if __name__ == "__main__":
    main()
