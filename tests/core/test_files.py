import subprocess
import sys

from maskloop_core.files import remove_leftovers, staged

DIES = """
import os, pathlib, sys
from maskloop_core.files import staged
with staged(pathlib.Path(sys.argv[1])) as aside:
    aside.mkdir()
    os._exit(1)
"""


def test_a_run_that_succeeds_clears_what_a_killed_one_left_but_not_what_a_living_one_writes(tmp_path):
    subprocess.run([sys.executable, "-c", DIES, tmp_path / "out"])
    (left,) = tmp_path.iterdir()
    (users := tmp_path / ".partial-notes").touch()
    with staged(tmp_path / "other") as living:
        living.mkdir()
        with staged(tmp_path / "out") as aside:
            aside.mkdir()
        remove_leftovers(tmp_path, recursive=True)
        assert (left.exists(), living.exists(), users.exists()) == (False, True, True)
