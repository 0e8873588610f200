"""Running the last release, taken from git, to make what its users have stored."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

RELEASE = "c921242"
_PACKAGES = ("core", "models", "training", "ml_backend")


def check_out_release(folder):
    """Return the environment in which Python imports the release instead of this checkout."""
    archive = subprocess.check_output(["git", "archive", RELEASE, *_PACKAGES], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join(str(folder / package) for package in _PACKAGES)}
