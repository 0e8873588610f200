"""CSV files that open safely in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from maskloop_core.files import staged

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(target: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write None as an empty cell, and floats to six significant digits."""
    with staged(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return float(f"{value:.6g}") if isinstance(value, float) else value
