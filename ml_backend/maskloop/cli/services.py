"""Starting Label Studio, the backend and its workers."""

import json
import logging
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from maskloop.cli.options import ProjectOption, WorkspaceOption
from maskloop.cli.rasters import BandsOption
from maskloop.cli.terminal import log_to_stderr, progress_on_stderr
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import parse_bands

app = typer.Typer()


class ShapeChoice(StrEnum):
    POLYGON = "polygon"
    BITMASK = "bitmask"


class Order(StrEnum):
    SEQUENTIAL = "sequential"
    INFORMATIVE = "informative"


OrderOption = Annotated[Order | None, typer.Option(help="The order in which the label stream serves images.")]
DetectorOption = Annotated[str | None, typer.Option(help="The box detector, as for `autolabel`.")]


@app.command()
def up(
    images: Annotated[
        Path | None, typer.Argument(help="An image, a video or a folder. Without one: a synthetic demo.")
    ] = None,
    labels: Annotated[str | None, typer.Option(help="The classes, separated by commas.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="A labelling config to use instead of --labels.")
    ] = None,
    shape: Annotated[
        ShapeChoice | None, typer.Option(help="What masks are in a new project. By default: polygon.")
    ] = None,
    order: OrderOption = None,
    detector: DetectorOption = None,
    prelabeller: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Pre-label with a trained segmenter instead.")
    ] = None,
    bands: BandsOption = None,
    workspace: WorkspaceOption = None,
    browser: Annotated[bool, typer.Option(help="Open the project in a browser.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="When ready, print one line of JSON.")] = False,
) -> None:
    """Start Label Studio, the backend and a worker, with a project made and connected."""
    import webbrowser

    from maskloop.launch.project import UpOptions
    from maskloop.launch.up import start_everything
    from maskloop.settings import load_settings
    from maskloop.studio.addon.links import label_url
    from maskloop.studio.templates import split_classes

    if labels is not None and config:
        raise MaskloopError("Pass either --labels or --config, since each names the classes.")
    xml = config.read_text("utf-8-sig") if config else None
    classes = () if labels is None else split_classes(labels)
    options = UpOptions(images, classes, xml, shape, order, parse_bands(bands))
    settings = load_settings(workspace=workspace, detector=detector, prelabeller=prelabeller)
    log_to_stderr()
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's `&` would have the first one ignored
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with progress_on_stderr() as progress:
            running = stack.enter_context(start_everything(settings, options, progress))
        connection, account = running.connection, running.account
        link = partial(label_url, connection.label_studio_url, connection.api_key, connection.project_id)
        print(
            f"Ready, with {running.images_added} new images. Ctrl-C stops everything.\n"
            f"  Label at  {link()}\n"
            f"  Email     {account.email}\n"
            f"  Password  {account.password}\n"
            f"  Project   {connection.backend_url}/",
            file=sys.stderr if as_json else sys.stdout,
            flush=True,
        )
        if as_json:
            facts = connection.model_dump(exclude={"version", "own_studio"})
            facts |= account.model_dump(include={"email", "password"})
            print(json.dumps(facts | {"label_url": link()}), flush=True)
        if browser:
            webbrowser.open(link(lifetime_s=60))  # other users can read a browser's command line
        threading.Event().wait()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Beyond loopback, credentials are required.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 9090,
    workspace: WorkspaceOption = None,
    worker: Annotated[
        bool | None,
        typer.Option(help="Run a worker too. By default: unless REDIS_URL is set.", show_default=False),
    ] = None,
) -> None:
    """Run the backend for an existing Label Studio."""
    from maskloop.service.prelabelling import check_models
    from maskloop.service.server.guard import refuse_open_bind
    from maskloop.service.server.serving import listen, run_backend
    from maskloop.settings import service_settings

    settings = service_settings(workspace)
    refuse_open_bind(host, settings.credentials)
    check_models(settings)
    log_to_stderr()
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        logging.getLogger(__name__).info("The backend listens on %s:%d.", host, port)
        with_worker = settings.redis_url is None if worker is None else worker
        run_backend(settings, listener, progress_on_stderr, with_worker=with_worker)


@app.command()
def connect(
    project: ProjectOption = None,
    backend_url: Annotated[
        str | None,
        typer.Option(help="Where Label Studio reaches the backend. By default: as last time, or port 9090."),
    ] = None,
    status_url: Annotated[str | None, typer.Option(help="Where browsers reach it, if that differs.")] = None,
    order: OrderOption = None,
    repair: Annotated[
        bool | None,
        typer.Option(
            help="Repair a config whose smart tools do not work. By default: ask.", show_default=False
        ),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Connect a running backend to a project, and list each setting that changes."""
    from maskloop.launch.reaching import connect_existing
    from maskloop.settings import service_settings
    from maskloop.studio.smart_tools import BROKEN_TOOLS

    def may_repair() -> bool:
        if repair is None and sys.stdin.isatty():
            return typer.confirm(f"{BROKEN_TOOLS}. Repair it, keeping every class and label?", default=True)
        if not repair:
            print(f"{BROKEN_TOOLS}; --repair mends that.", file=sys.stderr)
        return bool(repair)

    name, changes = connect_existing(
        service_settings(workspace), project, backend_url, order, status_url, may_repair
    )
    print(f"In {name}:", *changes or ["Already connected; nothing changed."], sep="\n")


@app.command()
def worker(workspace: WorkspaceOption = None) -> None:
    """Run background jobs, from Redis if REDIS_URL is set and otherwise from the workspace."""
    from maskloop.service.prelabelling import check_models
    from maskloop.service.worker import Worker
    from maskloop.settings import service_settings

    log_to_stderr()
    check_models(settings := service_settings(workspace))
    Worker(settings).run_until_interrupted()


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[list[str], typer.Argument(help="For example: train alss-yolo-seg --data d --out run")],
    workspace: WorkspaceOption = None,
) -> None:
    """Have a worker run a train, export or autolabel command."""
    from maskloop.service.jobs.deliveries import submit_command
    from maskloop.service.queues import open_queue
    from maskloop.settings import service_settings
    from maskloop.workspace import Workspace

    settings = service_settings(workspace)
    log = submit_command(Workspace(settings.workspace), open_queue(settings), command)
    print(f"Queued. Its output goes to {log}")
