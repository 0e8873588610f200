"""Every row of docs/speed.md, each beside its baseline. It takes about six minutes on two idle cores.

python -m benchmarks.speed DATASET
"""

import subprocess
import sys
from pathlib import Path

import typer


def main(dataset: Path) -> None:
    for name, *arguments in [
        ("sam2_speed", "speed", dataset, "--repeats", "3"),
        ("http_clicks", dataset),
        ("editor_speed",),
        ("prelabel_speed", dataset),
        ("loop_speed", dataset),
        ("turnaround", dataset),
        ("sync_scale",),
    ]:
        print(f"\n## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)


if __name__ == "__main__":
    typer.run(main)
