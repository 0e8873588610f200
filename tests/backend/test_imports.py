"""What must start or answer quickly does not load Label Studio's SDK."""

import subprocess
import sys

import orjson

from tests.backend.payloads import CONFIG, centre, point

CLICK = """
import sys
from maskloop.service.context import Context
from maskloop.service.server.backend import Backend
from maskloop.service.server.messages import Predict, parse
from maskloop.settings import load_settings

(answer,) = Backend(Context(load_settings())).predict(parse(Predict, sys.stdin.buffer.read()))
assert answer["result"]
"""


def imported_by(*arguments, **options):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}


def test_help_does_not_import_the_sdk():
    modules = imported_by("-m", "maskloop", "--help")
    assert "typer" in modules
    assert "label_studio_sdk" not in modules


def test_a_click_fetches_an_upload_without_the_sdk(file_server, demo, tmp_path, monkeypatch):
    studio, sample = file_server(), demo.samples[0]
    studio.publish("data/upload/1/a.jpg", sample.path.read_bytes())
    monkeypatch.setenv("LABEL_STUDIO_URL", studio.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "a" * 40)
    monkeypatch.setenv("MASKLOOP_WORKSPACE", str(tmp_path))
    request = {
        "project": "1.1",
        "label_config": CONFIG,
        "tasks": [{"id": 1, "data": {"image": "/data/upload/1/a.jpg"}}],
        "params": {"context": {"result": point("p", centre(sample.instances[0]), sample.size_hw)}},
    }
    assert "label_studio_sdk" not in imported_by("-c", CLICK, input=orjson.dumps(request))
    assert len(studio.requests) == 1
