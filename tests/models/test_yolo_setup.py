import os
import subprocess
import sys

SCRIPT = """
import os, sys, cv2, PIL.Image
import maskloop_models
assert "torch" not in sys.modules
import torch

def refuse_the_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        os._exit(3)

def state():
    return PIL.Image.open, torch.save, cv2.getNumThreads(), torch.get_num_threads(), dict(os.environ)

sys.addaudithook(refuse_the_network)
before = state()
import maskloop_models.yolo_setup
assert state() == before
assert "ultralytics_platform" not in sys.modules
"""


def test_ultralytics_stays_offline_and_leaves_the_process_and_the_users_settings_alone(tmp_path):
    homes = {"XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("YOLO_", "OMP_"))}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=inherited | homes, capture_output=True)
    assert (result.returncode, result.stdout) == (0, b""), result.stderr.decode()
    assert not (tmp_path / "config").exists()
