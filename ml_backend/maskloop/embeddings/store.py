"""Encode once: features of images, kept in memory and in a folder that processes share."""

import hashlib
import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np

from maskloop.embeddings.files import EmbeddingFiles, Entry
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import Pixels, content_digest
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent
from maskloop_models.sam2.records import INPUT_PX, Features

logger = logging.getLogger(__name__)


class ImageEncoder(Protocol):
    @property
    def key(self) -> str:
        """Differs whenever the features of one image would."""

    def encode(self, rgb: Pixels) -> Features: ...


class EmbeddingStore:
    """Safe across threads and processes. Processes share no lock, so none can hold another up."""

    def __init__(self, folder: Path, *, memory_bytes: int, disk_bytes: int) -> None:
        self._files = EmbeddingFiles(folder, disk_bytes)
        self._memory = _Memory(memory_bytes)
        self._turns: WeakValueDictionary[Entry, threading.Lock] = WeakValueDictionary()
        self._turns_lock = threading.Lock()

    def get(self, encoder: ImageEncoder, view: Tile, levels: Sequence[str] | None = None) -> Features:
        """Return the named levels, or all of them, as read-only arrays. The view is encoded if need be."""
        return self._get(encoder, view, levels, rgb=None)

    def has(self, encoder: ImageEncoder, view: Tile, levels: Sequence[str] | None = None) -> bool:
        try:
            entry = _entry(encoder, view)
        except UnreadableImageError:
            return False
        return self._memory.get(entry, levels) is not None or self._files.has(entry, levels)

    def prepare(
        self,
        encoder: ImageEncoder,
        views: Iterable[Tile],
        progress: Progress = silent,
        levels: Sequence[str] | None = None,
    ) -> dict[Tile, UnreadableImageError]:
        """Encode the views that lack any of `levels`, in order, and return those that cannot be read."""
        missing = [view for view in dict.fromkeys(views) if not self.has(encoder, view, levels)]
        unreadable = {}
        with ThreadPoolExecutor(1) as reader:
            reads = [reader.submit(view.read, INPUT_PX) for view in missing[:1]]
            for done, view in enumerate(missing):
                progress("Encoding images", done, len(missing))
                reads += [
                    reader.submit(following.read, INPUT_PX) for following in missing[done + 1 : done + 2]
                ]
                try:
                    self._get(encoder, view, levels, reads.pop(0).result())
                except UnreadableImageError as error:
                    logger.warning("%s", error)
                    unreadable[view] = error
        if missing:
            progress("Encoding images", len(missing), len(missing))
        return unreadable

    def mark_labelled(self, views: Iterable[Tile]) -> None:
        """Evict these images last, in all their views and for every encoder."""
        for path in {view.image for view in views}:
            try:
                self._files.mark_labelled(content_digest(path))
            except (UnreadableImageError, OSError) as error:
                logger.warning("%s is not marked as labelled in the cache: %s", path.name, error)

    def _get(
        self, encoder: ImageEncoder, view: Tile, levels: Sequence[str] | None, rgb: Pixels | None
    ) -> Features:
        entry = _entry(encoder, view)
        with self._turns_lock:
            turn = self._turns.setdefault(entry, threading.Lock())
        with turn:
            if features := self._memory.get(entry, levels):
                return features
            features = self._files.read(entry, levels)
            complete = features is None or levels is None
            if features is None:
                features = encoder.encode(view.read(INPUT_PX) if rgb is None else rgb)
                self._files.write(entry, features)
            for array in features.values():
                array.flags.writeable = False
            self._memory.put(entry, features, complete)
            return _select(features, levels)


class _Memory:
    """The most recently used features, up to a number of bytes."""

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._held: OrderedDict[Entry, tuple[Features, bool]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, entry: Entry, levels: Sequence[str] | None) -> Features | None:
        with self._lock:
            features, complete = self._held.get(entry, ({}, False))
            if not (complete or (levels and features.keys() >= set(levels))):
                return None
            self._held.move_to_end(entry)
            return _select(features, levels)

    def put(self, entry: Entry, features: Features, complete: bool) -> None:
        with self._lock:
            earlier, _ = self._held.pop(entry, ({}, False))
            features = earlier | features
            self._held[entry] = features, complete
            self._free_bytes -= _bytes(features) - _bytes(earlier)
            while self._free_bytes < 0:
                _, (evicted, _) = self._held.popitem(last=False)
                self._free_bytes += _bytes(evicted)


def _select(features: Features, levels: Sequence[str] | None) -> Features:
    return {level: features[level] for level in levels or features}


def _bytes(features: Mapping[str, np.ndarray]) -> int:
    return sum(array.nbytes for array in features.values())


def _entry(encoder: ImageEncoder, view: Tile) -> Entry:
    geometry = [int(n) for n in (*(view.window or ()), view.flip_x, view.flip_y, view.transpose)]
    variant = hashlib.sha256(f"{encoder.key} {geometry}".encode()).hexdigest()[:16]
    return Entry(view.image_digest, variant)
