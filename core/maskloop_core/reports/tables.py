"""CSV files that open safely in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from maskloop_core.files import staged

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Degrees(float):
    """A longitude or a latitude, which six digits would move by metres."""


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


def write_table(target: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write None as an empty cell, truth as 1 or 0, and floats to six significant digits."""
    with staged(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    if isinstance(value, bool):
        return int(value)
    return rounded(value) if isinstance(value, float) and not isinstance(value, Degrees) else value
