"""What a second `up` spends on looking through 20,000 photos that have not changed.

python -m benchmarks.rescan
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from maskloop.launch.own_project import saved_project
from maskloop.launch.own_studio import start_own_studio
from maskloop.launch.project import UpOptions, checked, set_up_project
from maskloop.settings import load_settings
from maskloop.studio.api import Studio
from maskloop.workspace import Workspace
from maskloop_core.progress import silent

PHOTOS = 20_000


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        start_own_studio(Workspace(Path(folder, "workspace"))) as own,
    ):
        rng, photos = np.random.default_rng(0), Path(folder, "photos")
        for number in range(PHOTOS):  # tiny, since a second start opens none of them
            path = photos / f"{100 + number // 1000}MEDIA" / f"DJI_{number % 1000:04}.JPG"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(path)
        own.wait_until_ready()
        studio, workspace = Studio(own.account.studio_url, own.account.api_key), own.workspace
        cpu_s = []
        for _ in range(4):
            started_s = time.process_time()
            options = checked(UpOptions(photos, ["crop"]), saved_project(workspace), workspace)
            set_up_project(studio, load_settings(workspace=workspace.root), options, silent)
            cpu_s.append(time.process_time() - started_s)
        print(f"| First start | {cpu_s[0]:.1f} s |\n| Later starts | {median(cpu_s[1:]):.1f} s |")


if __name__ == "__main__":
    main()
