"""The encoders behind one cache, asked for features by the names of their levels."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cachetools import cached

from maskloop.embeddings.store import EmbeddingStore, ImageEncoder
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent
from maskloop_models.encoders import DINOV2, SAM2, Features
from maskloop_models.encoders.dinov2 import Dinov2
from maskloop_models.sam2 import Sam2
from maskloop_models.sam2.encoder import INT8_MARK

FOR_DECODING = tuple(SAM2.levels)


@dataclass(frozen=True, slots=True)
class EncoderRecord:
    """What a model remembers of an encoder."""

    weights: str  # their digest: with other weights the model cannot run
    key: str  # adds the precision, which differs between machines


@dataclass(frozen=True, slots=True)
class Encoders:
    """DINOv2 loads when first needed."""

    sam2: Sam2
    store: EmbeddingStore

    def features(self, tile: Tile, needs: Sequence[str]) -> Features:
        features = {"pixels": tile.read(SAM2.input_px)} if "pixels" in needs else {}
        for encoder, levels in self._offering(needs):
            features |= self.store.get(encoder, tile, levels)
        return features

    def prepare(
        self, tiles: Iterable[Tile], needs: Sequence[str], progress: Progress = silent
    ) -> dict[Tile, UnreadableImageError]:
        """Encode what is missing, and return the tiles that cannot be read."""
        tiles = list(tiles)
        unreadable: dict[Tile, UnreadableImageError] = {}
        for encoder, levels in self._offering(needs, progress):
            readable = [tile for tile in tiles if tile not in unreadable]
            unreadable |= self.store.prepare(encoder, readable, progress, levels)
        return unreadable

    def records(self, needs: Sequence[str]) -> dict[str, EncoderRecord]:
        """Describe SAM2, and any other encoder that `needs` calls for."""
        records = {SAM2.name: EncoderRecord(self.sam2.weights.digest, self.sam2.encoder.key)}
        if not DINOV2.levels.keys().isdisjoint(needs):
            dinov2 = _dinov2(self.sam2.device, silent)
            records[DINOV2.name] = EncoderRecord(dinov2.digest, dinov2.key)
        return records

    def as_recorded(self, records: Mapping[str, EncoderRecord]) -> Encoders:
        """Return the encoders that a model was validated with, or else their weights as they run here."""
        present = self.records(list(DINOV2.levels) if DINOV2.name in records else [])
        for name, record in records.items():
            if present[name].weights != record.weights:
                raise MaskloopError(
                    f"The model learned from other {name} weights ({record.weights}) than those here "
                    f"({present[name].weights}); name its own in MASKLOOP_SAM2, or train it again."
                )
        if INT8_MARK in self.sam2.encoder.key and INT8_MARK not in records[SAM2.name].key:
            return replace(self, sam2=self.sam2.exact())
        return self

    def _offering(
        self, needs: Sequence[str], progress: Progress = silent
    ) -> Iterator[tuple[ImageEncoder, list[str]]]:
        if levels := [level for level in SAM2.levels if level in needs]:
            yield self.sam2.encoder, levels
        if levels := [level for level in DINOV2.levels if level in needs]:
            yield _dinov2(self.sam2.device, progress), levels


@cached({}, key=lambda device, progress: device, condition=threading.Condition())
def _dinov2(device: str, progress: Progress) -> Dinov2:
    # On a Mac, SAM2 has the GPU to itself: MPS is not safe across threads.
    return Dinov2("cpu" if device == "mps" else device, progress)
