"""Bombs, given to real processes that the system ends if they take much memory or time."""

import json
import resource
import struct
import subprocess
import sys
import zlib

import httpx
import psutil
import pytest
from PIL import Image

from maskloop.launch.ports import reserve_port
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.label_studio.rle import mask_to_rle
from tests.backend.payloads import centre, click, instances_in, point
from tests.stack import MASKLOOP, eventually, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process")

SPARE_BYTES, SPARE_CPU_S = 500 * 10**6, 20


def cap(pid):
    """Allow a little more than the process has used so far."""
    process = psutil.Process(pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
    process.rlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + SPARE_CPU_S,) * 2)


def decompression_bomb():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 1, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(10**6))) + chunk(b"IEND")


def entity_bomb():
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    return f'<!DOCTYPE v [<!ENTITY e0 "x">{entities}]><View>&e11;</View>'


def test_the_backend_refuses_bombs_and_answers_the_next_click(file_server, demo, tmp_path):
    files, sample = file_server(), demo.samples[0]
    image = files.publish("good.jpg", sample.path.read_bytes())
    prompt = point("p", centre(sample.instances[0]), sample.size_hw)
    with reserve_port(19390) as port, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        serve = [*MASKLOOP, "serve", "--port", port, "--workspace", tmp_path, "--no-worker"]
        with running(serve, {"MASKLOOP_ALLOWED_IMAGE_HOSTS": "127.0.0.1"}) as backend:
            eventually(lambda: client.get("/health").json()["model_ready"])
            cap(backend.pid)
            for body, cause in [
                (click(files.publish("bomb.png", decompression_bomb()), prompt), "pixels"),
                (click(image, prompt, config=entity_bomb()), "entities"),
            ]:
                response = client.post("/predict", json=body)
                assert response.status_code == 400
                assert cause in response.json()["detail"]
            assert len(instances_in(client.post("/predict", json=click(image, prompt)), sample.size_hw)) == 1


def test_a_truncated_brush_mask_of_a_huge_frame_is_refused(tmp_path):
    side = 10_000
    Image.new("1", (side, side)).save(tmp_path / "frame.png")
    rle = mask_to_rle(Mask.filled(Window(10, 10, 20, 20)), (side, side))
    value = {"format": "rle", "rle": rle[:-50], "brushlabels": ["weed"]}
    result = {"type": "brushlabels", "original_width": side, "original_height": side, "value": value}
    task = {"id": 1, "data": {"image": "frame.png"}, "annotations": [{"result": [result]}]}
    (tmp_path / "export.json").write_text(json.dumps([task]))

    command = [*MASKLOOP, "convert", "export.json", "--format", "coco", "--out", "out"]
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
    with running(command, one_thread, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as convert:
        cap(convert.pid)
        assert "a brush mask is cut short" in convert.communicate()[1]
