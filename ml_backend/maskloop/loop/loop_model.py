"""The model that the loop trains: encoders, a detector, SAM2's decoder, a scale and a threshold."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import safetensors.torch

from maskloop.embeddings import Encoders
from maskloop.loop.box_to_mask import find_instances
from maskloop.loop.config import CONFIG_FILE, DECODER_FOLDER, DETECTOR_FILE, YOLO_FILE, ModelConfig
from maskloop.loop.decoders import load_decoder
from maskloop.loop.model import Model
from maskloop_core.dataset import Instance
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.geometry.mask import Window
from maskloop_core.images import Pixels
from maskloop_core.images.tiles import ImageArray, Tile
from maskloop_core.progress import Progress
from maskloop_core.tiling import Tiling
from maskloop_core.tiling.covering import Cover, TileScale
from maskloop_models.detectors.catalog import build_detector, weights_file
from maskloop_models.detectors.interface import Detector
from maskloop_models.sam2 import Decoder


class DamagedModelError(MaskloopError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"The model in {folder} is incomplete or damaged; copy the whole folder again.")


@dataclass(frozen=True, eq=False)
class LoopModel(Model):
    config: ModelConfig
    encoders: Encoders = field(repr=False)
    detector: Detector = field(repr=False)
    decoder: Decoder = field(repr=False)
    yolo_file: Path | None = None  # the copy that it was loaded with

    @classmethod
    def load(cls, folder: Path, encoders: Encoders) -> LoopModel:
        config, detector_file = ModelConfig.load(folder / CONFIG_FILE), folder / DETECTOR_FILE
        tensors = detector_file.read_bytes() if detector_file.is_file() else b""
        if config is None or hashlib.sha256(tensors).hexdigest() != config.detector_sha256:
            raise DamagedModelError(folder)
        encoders = encoders.as_recorded(config.encoders)
        try:
            decoder = load_decoder(encoders.sam2, folder / DECODER_FOLDER if config.decoder else None)
        except MaskloopError as error:
            raise DamagedModelError(folder) from error
        if decoder.digest != config.decoder:
            raise DamagedModelError(folder)
        yolo_file = folder / YOLO_FILE if (folder / YOLO_FILE).is_file() else None
        detector = build_detector(config.detector, encoders.sam2.device, yolo_file)
        detector.restore(safetensors.torch.load(tensors), config.detector_classes)
        return cls(config, encoders, detector, decoder, yolo_file)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.config.classes

    @property
    def threshold(self) -> float:
        return self.config.threshold

    @property
    def tiling(self) -> Tiling:
        return self.config.tiling

    @cached_property
    def version(self) -> str:
        return self.config.digest

    @property
    def description(self) -> str:
        return f"{self.config.detector} detector and SAM2"

    def tiles(self, image: Path | Pixels, bands: Bands = ()) -> dict[Window, Tile]:
        """Cut an image as `predict` would. One that is no larger than the labelled ones is not probed."""
        whole = _whole(image, bands)
        if max(whole.size_hw) <= self.tiling.whole_up_to_px:
            windows = self.tiling.windows(whole.size_hw, image, bands)
        else:
            windows = self._cover(image, self.threshold, bands).windows
        return {window: whole.cut(window) for window in windows}

    def with_tile_size(self, tile_px: int) -> LoopModel:
        return replace(self, config=self.config.model_copy(update={"tiling": self.tiling.fixed(tile_px)}))

    def _find(
        self, image: Path | Pixels, min_score: float, bands: Bands, progress: Progress
    ) -> tuple[Sequence[Instance], TileScale]:
        return self._cover(image, min(min_score, self.threshold), bands).instances(min_score, progress)

    def _cover(self, image: Path | Pixels, lowest_score: float, bands: Bands) -> Cover:
        whole = _whole(image, bands)

        def candidates(window: Window) -> list[Instance]:
            return find_instances(self.encoders, self.detector, self.decoder, whole.cut(window), lowest_score)

        return Cover(self.tiling, whole.size_hw, image, bands, candidates, self.threshold)

    def _file_names(self) -> Sequence[str]:
        return CONFIG_FILE, DETECTOR_FILE, DECODER_FOLDER, YOLO_FILE

    def _write(self, folder: Path) -> None:
        self.config.save(folder / CONFIG_FILE)
        (folder / DETECTOR_FILE).write_bytes(detector_to_bytes(self.detector))
        if self.decoder.folder:
            shutil.copytree(self.decoder.folder, folder / DECODER_FOLDER)
        if yolo_file := self.yolo_file or weights_file(self.config.detector):
            shutil.copyfile(yolo_file, folder / YOLO_FILE)


def _whole(image: Path | Pixels, bands: Bands) -> Tile:
    return Tile(image if isinstance(image, Path) else ImageArray.of(image), bands=bands)


def detector_to_bytes(detector: Detector) -> bytes:
    tensors = detector.tensors().items()
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors})
