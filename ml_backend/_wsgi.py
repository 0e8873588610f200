"""What `label-studio-ml start ml_backend` runs: maskloop inside the official SDK's server, and a worker."""

import argparse
import inspect
import os
import sys
from contextlib import ExitStack

from maskloop.cli.terminal import log_to_stderr
from maskloop.service.server.guard import refuse_open_bind
from maskloop.service.server.serving import keep_a_worker
from maskloop.settings import service_settings
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("-p", "--port", type=int, default=9090)
    address = parser.parse_args()
    settings = service_settings(None)
    refuse_open_bind(address.host, settings.credentials)
    log_to_stderr()

    scratch = Workspace(settings.workspace).cache / "label-studio-ml"
    scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
    os.environ["MODEL_DIR"] = str(scratch)  # the current source reads this as it is imported
    from label_studio_ml.api import init_app

    from maskloop.sdk import MaskloopModel, harden

    is_current_source = "basic_auth_user" in inspect.signature(init_app).parameters
    app = init_app(MaskloopModel) if is_current_source else init_app(MaskloopModel, model_dir=str(scratch))
    with ExitStack() as stack:
        if settings.redis_url is None:
            keep_a_worker(settings, stack)
        harden(app).run(address.host, address.port)


if __name__ == "__main__":
    try:
        main()
    except MaskloopError as error:
        sys.exit(f"maskloop: {error}")
