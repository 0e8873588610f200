"""Keeps constraints.txt, the version of every package that CI tests and that users and images install.

python .ci/pins.py update [UV OPTION...]    after a change to pyproject.toml; --upgrade also moves the pins
python .ci/pins.py check                    the pins match pyproject.toml and have wheels for every platform

It needs only uv, so CI runs it before installing anything else.
"""

import difflib
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "constraints.txt"
UPDATE = "python .ci/pins.py update"

# The oldest systems that docs/install.md names.
PLATFORMS = ("aarch64-apple-darwin", "x86_64-manylinux_2_28", "aarch64-manylinux_2_35", "windows")
MACOS = "14.0"
# Label Studio's dependencies that publish no wheel. They are pure Python, so they need no compiler.
SOURCE_ONLY = ("attr", "django-ranged-fileresponse", "drf-flex-fields", "drf-generators", "ordered-set")


def pythons() -> list[str]:
    classifiers = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["classifiers"]
    return [line.split()[-1] for line in classifiers if " :: Python :: 3." in line]


def resolve(failure: str, *options: str | Path) -> None:
    """Resolve the project with all its extras, installing nothing, or exit with uv's reason and `failure`."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras", "--quiet"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": MACOS}
    if subprocess.run([*command, *options], cwd=ROOT, env=environment, stdout=subprocess.DEVNULL).returncode:
        sys.exit(failure)


def write_pins(path: Path, *options: str) -> None:
    """uv keeps each pin already in `path` that pyproject.toml allows, so a new release changes nothing."""
    resolve(
        "The dependencies in pyproject.toml could not be resolved.",
        "--universal",
        f"--python-version={pythons()[0]}",
        "--fork-strategy=fewest",  # the same versions on every Python, where they exist
        "--no-annotate",
        f"--custom-compile-command={UPDATE}",
        f"--output-file={path}",
        *options,
    )


def check_pins_match() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fresh = Path(shutil.copy(PINS, folder))
        write_pins(fresh)
        lines = difflib.ndiff(PINS.read_text().splitlines(), fresh.read_text().splitlines())
    if changes := "\n".join(line for line in lines if line.startswith(("-", "+"))):
        sys.exit(f"{changes}\n{PINS.name} no longer matches pyproject.toml. Run `{UPDATE}` and commit it.")


def check_platforms() -> None:
    for platform, python in itertools.product(PLATFORMS, pythons()):
        resolve(
            f"{PINS.name} cannot be installed on {platform} with Python {python}.",
            f"--constraints={PINS}",
            f"--python-platform={platform}",
            f"--python-version={python}",
            "--only-binary=:all:",
            *(f"--no-binary={name}" for name in SOURCE_ONLY),
        )
        print(f"The pins resolve for {platform} with Python {python}.", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["update", *options]:
            write_pins(PINS, *options)
        case ["check"]:
            check_pins_match()
        case _:
            sys.exit(__doc__)
    check_platforms()
