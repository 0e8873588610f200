"""Encode once: features of images, kept in memory and in a folder that processes share."""

import hashlib
import logging
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from cachetools import LRUCache

from maskloop.embeddings.files import EmbeddingFiles, Entry
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import Pixels
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent
from maskloop_models.sam2.records import INPUT_PX, Features

logger = logging.getLogger(__name__)


class ImageEncoder(Protocol):
    @property
    def key(self) -> str:
        """Differs whenever the features of one image would."""

    def encode(self, rgb: Pixels) -> Features: ...


class _Held(NamedTuple):
    features: Features
    complete: bool  # these are all of the encoder's levels

    def size_bytes(self) -> int:
        return sum(array.nbytes for array in self.features.values())


class EmbeddingStore:
    """Safe across threads and processes. Processes share no lock, so none can hold another up."""

    def __init__(self, folder: Path, *, memory_bytes: int, disk_bytes: int) -> None:
        self._files = EmbeddingFiles(folder, disk_bytes)
        self._memory: LRUCache[Entry, _Held] = LRUCache(memory_bytes, getsizeof=_Held.size_bytes)
        self._memory_lock = threading.Lock()
        self._turns: WeakValueDictionary[Entry, threading.Lock] = WeakValueDictionary()
        self._turns_lock = threading.Lock()

    def get(
        self,
        encoder: ImageEncoder,
        tile: Tile,
        levels: Sequence[str] | None = None,
        rgb: Pixels | None = None,
    ) -> Features:
        """Return the named levels, or all of them, as read-only arrays.

        The tile is encoded if need be, from `rgb` if the caller has read it.
        """
        entry = _entry(encoder, tile)
        with self._turns_lock:
            turn = self._turns.setdefault(entry, threading.Lock())
        with turn:
            if features := self._recall(entry, levels):
                return features
            features = self._files.read(entry, levels)
            complete = features is None or levels is None
            if features is None:
                features = encoder.encode(tile.read(INPUT_PX) if rgb is None else rgb)
                if isinstance(tile.image, Path):  # an array, such as a video's frame, rarely comes again
                    self._files.write(entry, features)
            for array in features.values():
                array.flags.writeable = False
            self._remember(entry, _Held(features, complete))
            return _select(features, levels)

    def has(self, encoder: ImageEncoder, tile: Tile, levels: Sequence[str] | None = None) -> bool:
        try:
            entry = _entry(encoder, tile)
        except UnreadableImageError:
            return False
        return self._recall(entry, levels) is not None or self._files.has(entry, levels)

    def prepare(
        self,
        encoder: ImageEncoder,
        tiles: Iterable[Tile],
        progress: Progress = silent,
        levels: Sequence[str] | None = None,
    ) -> dict[Tile, UnreadableImageError]:
        """Encode the tiles that lack any of `levels`, in order, and return those that cannot be read."""
        missing = [tile for tile in dict.fromkeys(tiles) if not self.has(encoder, tile, levels)]
        unreadable = {}
        with ThreadPoolExecutor(1) as reader:
            reads = [reader.submit(tile.read, INPUT_PX) for tile in missing[:1]]
            for done, tile in enumerate(missing):
                progress("Encoding images", done, len(missing))
                reads += [
                    reader.submit(following.read, INPUT_PX) for following in missing[done + 1 : done + 2]
                ]
                try:
                    self.get(encoder, tile, levels, reads.pop(0).result())
                except UnreadableImageError as error:
                    logger.warning("%s", error)
                    unreadable[tile] = error
        if missing:
            progress("Encoding images", len(missing), len(missing))
        return unreadable

    def mark_labelled(self, tiles: Iterable[Tile]) -> None:
        """Evict these images last, in all their tiles and for every encoder."""
        for tile in tiles:
            try:
                self._files.mark_labelled(tile.image_digest)
            except (UnreadableImageError, OSError) as error:
                logger.warning("%s is not marked as labelled in the cache: %s", tile.image, error)

    def _recall(self, entry: Entry, levels: Sequence[str] | None) -> Features | None:
        with self._memory_lock:
            features, complete = self._memory.get(entry, ({}, False))
        return _select(features, levels) if complete or (levels and features.keys() >= set(levels)) else None

    def _remember(self, entry: Entry, new: _Held) -> None:
        with self._memory_lock:
            earlier, _ = self._memory.pop(entry, ({}, False))
            held = _Held(earlier | new.features, new.complete)
            if held.size_bytes() <= self._memory.maxsize:
                self._memory[entry] = held


def _select(features: Features, levels: Sequence[str] | None) -> Features:
    return {level: features[level] for level in levels or features}


def _entry(encoder: ImageEncoder, tile: Tile) -> Entry:
    geometry = [int(n) for n in (*(tile.window or ()), tile.flip_x, tile.flip_y, tile.transpose)]
    variant = hashlib.sha256(f"{encoder.key} {geometry}".encode()).hexdigest()[:16]
    return Entry(tile.image_digest, variant)
