"""Images and their tiles as the detectors see them, with the encoders and the cache behind."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from maskloop.embeddings import EmbeddingStore
from maskloop_core.errors import UnreadableImageError
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.dinov2 import Dinov2
from maskloop_models.sam2 import Features, Sam2

COARSE = ("coarse",)


class Encoders:
    """SAM2's encoder and DINOv2, which is loaded at its first use."""

    def __init__(self, sam: Sam2, store: EmbeddingStore) -> None:
        self.sam, self.store = sam, store
        self._dinov2: Dinov2 | None = None
        self._loading = threading.Lock()

    def dinov2(self, progress: Progress = silent) -> Dinov2:
        with self._loading:
            self._dinov2 = self._dinov2 or Dinov2(progress)
            return self._dinov2

    def scene(self, path: Path, size_hw: tuple[int, int], window: Window | None = None) -> CachedScene:
        """A window over the whole image shares its cache entry with the clicks on that image."""
        if window is None or window == Window.whole(size_hw):
            return CachedScene(self, Tile(path), size_hw)
        return CachedScene(self, Tile(path, window), window.size_hw)

    def prepare(
        self, scenes: Iterable[CachedScene], progress: Progress, levels: Sequence[str] | None = None
    ) -> dict[Path, UnreadableImageError]:
        """Encode what is missing, and return the images that cannot be read."""
        views = [scene.view for scene in scenes]
        failed = self.store.prepare(self.sam.encoder, views, progress, levels)
        failed |= self.prepare_dinov2([view for view in views if view not in failed], progress)
        return {view.image: error for view, error in failed.items()}

    def prepare_dinov2(self, views: Sequence[Tile], progress: Progress) -> dict[Tile, UnreadableImageError]:
        return self.store.prepare(
            self.dinov2(progress), views, lambda _, done, total: progress("Describing images", done, total)
        )


@dataclass(frozen=True, slots=True)
class CachedScene:
    encoders: Encoders
    view: Tile
    size_hw: tuple[int, int]

    def pixels(self) -> Pixels:
        return self.view.read(1024)

    def features(self) -> Features:
        encoders = self.encoders
        coarse = encoders.store.get(encoders.sam.encoder, self.view, COARSE)
        return coarse | encoders.store.get(encoders.dinov2(), self.view)

    def decoder_features(self) -> Features:
        return self.encoders.store.get(self.encoders.sam.encoder, self.view)
