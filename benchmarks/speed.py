"""Every row of docs/speed.md, each beside its baseline. It takes about six minutes on two idle cores.

python -m benchmarks.speed DATASET
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import typer


def main(dataset: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        int8 = Path(scratch, "int8")
        for name, *arguments in [
            ("sam2_speed", "calibrate", dataset, int8),
            ("sam2_speed", "speed", dataset, "--int8", int8, "--repeats", "3"),
            ("http_clicks", dataset),
            ("editor_speed",),
            ("prelabel_speed", dataset, "--int8", int8),
            ("loop_speed", dataset),
            ("turnaround", dataset),
            ("sync_scale",),
        ]:
            print(f"\n## {name}\n", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)


if __name__ == "__main__":
    typer.run(main)
