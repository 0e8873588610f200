"""Writing and reading the small datasets of these tests."""

import json

from maskloop_core.formats import read_dataset
from maskloop_core.notes import Notes
from tests.shapes import box

SQUARE = box(16, 12, 48, 36)
CORNERS = [[16, 12], [48, 12], [48, 36], [16, 36]]


def save(path, content):
    """Save as Windows tools do, with a byte-order mark and CRLF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


def read(path, **options):
    notes = Notes()
    return read_dataset(path, notes=notes, **options), "\n".join(notes.summary())


def objects_in(path, **options):
    (sample,) = read(path, **options)[0].samples
    return sample.instances
