"""The folder behind the embedding store: a file for each level, checked when read, within a budget.

Any file may vanish at any moment, since other processes evict too. That only ever costs an encoding.
"""

import io
import json
import logging
import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from maskloop_core.files import staged, write_atomically
from maskloop_models.sam2.records import Features

logger = logging.getLogger(__name__)

# Shares of the budget.
_SWEEP_EVERY = 0.03  # written by one process between its sweeps
_SWEEP_DOWN_TO = 0.9
_RECENT = 0.25  # kept whether labelled or not, or labelled images would crowd out the tasks that come next


class Entry(NamedTuple):
    image: str  # digest of the file's content
    variant: str  # digest of the encoder and the tile


class _File(NamedTuple):
    used_ns: int
    size: int
    name: str


class EmbeddingFiles:
    def __init__(self, folder: Path, budget_bytes: int) -> None:
        self._folder = folder / "v1"
        self._marks = folder / "labelled"
        self._budget_bytes = budget_bytes
        self._unswept_bytes = budget_bytes  # so that the first write sweeps

    def has(self, entry: Entry, levels: Sequence[str] | None) -> bool:
        try:
            return all(self._level_file(entry, level).is_file() for level in levels or self._levels(entry))
        except (OSError, ValueError):
            return False

    def read(self, entry: Entry, levels: Sequence[str] | None) -> Features | None:
        """Return None if a level is missing or damaged."""
        try:
            features = {level: self._read_level(entry, level) for level in levels or self._levels(entry)}
        except FileNotFoundError:
            return None
        except Exception as error:  # zipfile has a different error for each damaged header field
            logger.warning("A cached embedding is damaged and will be encoded again: %r", error)
            return None
        used = [self._level_file(entry, level) for level in features]
        with suppress(OSError):
            for file in used if levels else [*used, self._index_file(entry)]:
                os.utime(file)
        return features

    def write(self, entry: Entry, features: Features) -> None:
        try:
            for level, array in features.items():
                with staged(self._level_file(entry, level)) as aside:
                    np.savez(aside, array=array)
                self._unswept_bytes += array.nbytes
            write_atomically(self._index_file(entry), json.dumps(list(features)).encode())
            if self._unswept_bytes >= _SWEEP_EVERY * self._budget_bytes:
                self._sweep()
        except OSError as error:
            logger.warning("An embedding is not cached on disk: %s", error)

    def mark_labelled(self, image: str) -> None:
        self._marks.mkdir(parents=True, exist_ok=True)
        (self._marks / image).touch()

    def _level_file(self, entry: Entry, level: str) -> Path:
        return self._folder / f"{entry.image}-{entry.variant}-{level}.npz"

    def _index_file(self, entry: Entry) -> Path:
        return self._folder / f"{entry.image}-{entry.variant}.json"

    def _levels(self, entry: Entry) -> list[str]:
        return json.loads(self._index_file(entry).read_bytes())

    def _read_level(self, entry: Entry, level: str) -> np.ndarray:
        with zipfile.ZipFile(self._level_file(entry, level)) as archive:
            return np.load(
                io.BytesIO(archive.read("array.npy"))
            )  # the checksum is verified before any parsing

    def _sweep(self) -> None:
        """Evict by last use, labelled images last. Levels age apart, so those that nobody reads go first."""
        self._unswept_bytes = 0
        files = []
        for found in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                status = found.stat()
                files.append(_File(status.st_mtime_ns, status.st_size, found.name))
        files.sort(reverse=True)
        sizes = np.cumsum([file.size for file in files])
        recent = int(np.searchsorted(sizes, _RECENT * self._budget_bytes))
        labelled = {mark.name for mark in self._marks.glob("*")}
        files[recent:] = sorted(files[recent:], key=lambda file: file.name.partition("-")[0] not in labelled)
        kept_bytes = 0
        for file in files:
            kept_bytes += file.size
            if kept_bytes > _SWEEP_DOWN_TO * self._budget_bytes:
                (self._folder / file.name).unlink(missing_ok=True)
