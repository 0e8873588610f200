"""A reader who has met a class's name once should know what it means everywhere."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_public_class_name_has_two_meanings():
    homes = defaultdict(list)
    for package in ("core", "models", "training", "ml_backend"):
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.parse(file.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    homes[node.name].append(file.relative_to(ROOT).as_posix())
    assert "Instance" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
