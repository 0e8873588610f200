"""The routes that go with the editor add-on: the page that offers it, and Label Studio's Export button."""

from html import escape

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from maskloop.service.server.bodies import read_body
from maskloop.service.server.messages import MAX_PREDICT_BYTES, ExportBatch, parse
from maskloop.studio.addon import PLAIN_TASKS_ROUTE
from maskloop.studio.addon.bookmark import bookmark_url
from maskloop.studio.plain_export import plain_tasks
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.regions import refusing_malformed_results

_BOOKMARK_PAGE = """\
<!doctype html><meta charset="utf-8"><title>maskloop's editor add-on</title>
<body style="font: 16px/1.6 system-ui; max-width: 36em; margin: 4em auto">
<h1>The editor add-on</h1>
<p>Drag this link to your bookmarks bar: <a href="{url}"><b>maskloop</b></a></p>
<p>Click that bookmark in Label Studio, and again after reloading the page. A legend then appears above the
image. After upgrading maskloop, replace the bookmark.</p>
"""

router = APIRouter()


@router.get("/addon")
def offer_bookmark() -> Response:
    return HTMLResponse(_BOOKMARK_PAGE.format(url=escape(bookmark_url())))


@router.post(PLAIN_TASKS_ROUTE)
async def restate_tasks(request: Request) -> Response:
    return await run_in_threadpool(_restated, await read_body(request, MAX_PREDICT_BYTES))


def _restated(body: bytes) -> Response:
    batch = parse(ExportBatch, body)
    with refusing_malformed_results():
        tasks, left_out = plain_tasks(batch.tasks, parse_config(batch.label_config), as_boxes=batch.as_boxes)
    return Response(
        msgspec.json.encode({"tasks": tasks, "left_out": left_out}), media_type="application/json"
    )
