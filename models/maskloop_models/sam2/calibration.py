"""An int8 encoder, calibrated on the user's own images and kept only if it agrees with float32 there."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.geometry.mask import Mask
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes.openvino_int8 import quantise_transformer
from maskloop_models.sam2.converted import ConvertedNetworks
from maskloop_models.sam2.encoder import Encoder, stretch_to_input
from maskloop_models.sam2.loading import Sam2
from maskloop_models.sam2.manifest import ENCODER_FILE, read_manifest, write_manifest
from maskloop_models.sam2.records import INPUT_PX, Prompt
from maskloop_models.weights import short_digest

MIN_AGREEMENT = 0.97
WORTHWHILE_IMAGES = 300  # calibrating costs as much time as int8 saves on about this many
_IMAGES = 8  # half calibrate, and the other half validate
_MIN_OBJECTS = 20
_SIZE_HW = INPUT_PX, INPUT_PX


@dataclass(frozen=True, slots=True)
class Calibration:
    accepted: bool
    agreement: float  # mean IoU between the masks that the two encoders give for the same boxes


def calibrate_encoder(
    sam: Sam2, tiles: Sequence[Tile], folder: Path, progress: Progress = silent
) -> Calibration | None:
    """Make `folder` for `Sam2.calibrated`, or recall the result that it holds or another process is finding.

    Return None, leaving no folder, on a GPU and while there are too few images or objects to validate on.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.making.lock")):
        if manifest := read_manifest(folder, sam.weights):
            return Calibration(bool(manifest["calibration"]), manifest["agreement"])
        return _calibrate(sam, tiles, folder, progress)


def _calibrate(sam: Sam2, tiles: Sequence[Tile], folder: Path, progress: Progress) -> Calibration | None:
    networks = sam.networks
    if not isinstance(networks, ConvertedNetworks) or len(pixels := _read_some(tiles)) < _IMAGES:
        return None
    progress("Calibrating a faster encoder", 0, 0)
    val = _references(sam, Encoder("float32", networks.encoder(precision="f32")), pixels[1::2])
    if sum(len(boxes) for _, boxes, _ in val) < _MIN_OBJECTS:
        return None
    shutil.rmtree(folder, ignore_errors=True)  # made for other weights, if it exists
    with staged(folder) as aside:
        aside.mkdir()
        quantise_transformer(networks.folder / ENCODER_FILE, aside / ENCODER_FILE, pixels[::2])
        agreement = _agreement(sam, Encoder("int8", networks.encoder(aside)), val)
        accepted = agreement >= MIN_AGREEMENT
        digest = short_digest((aside / ENCODER_FILE).with_suffix(".bin")) if accepted else None
        write_manifest(aside, sam.weights, calibration=digest, agreement=agreement)
    return Calibration(accepted, agreement)


def _read_some(tiles: Sequence[Tile]) -> list[np.ndarray]:
    pixels = []
    for index in np.random.default_rng(0).permutation(len(tiles)):
        with suppress(UnreadableImageError):
            pixels.append(stretch_to_input(tiles[index].read(at_least_px=INPUT_PX)))
        if len(pixels) == _IMAGES:
            break
    return pixels


class _Reference(NamedTuple):
    rgb: np.ndarray
    boxes: list[Prompt]
    masks: list[Mask]


def _references(sam: Sam2, reference: Encoder, pixels: list[np.ndarray]) -> list[_Reference]:
    """There are no labels yet, so objects are found by clicking on a grid and keeping the sure masks."""
    spots = np.linspace(0, INPUT_PX, 17)[1::2].tolist()
    clicks = [Prompt(None, ((x, y),), (True,)) for y in spots for x in spots]
    val = []
    for rgb in pixels:
        features = reference.encode(rgb)
        objects: list[Mask] = []
        for found in sam.decoder.decode(features, _SIZE_HW, clicks):
            if found.mask and found.score >= 0.7 and all(found.mask.iou(other) < 0.5 for other in objects):
                objects.append(found.mask)
        boxes = [Prompt(mask.box_xyxy) for mask in objects]
        val.append(
            _Reference(rgb, boxes, [each.mask for each in sam.decoder.decode(features, _SIZE_HW, boxes)])
        )
    return val


def _agreement(sam: Sam2, encoder: Encoder, val: list[_Reference]) -> float:
    return fmean(
        answer.mask.iou(mask)
        for rgb, boxes, masks in val
        for answer, mask in zip(sam.decoder.decode(encoder.encode(rgb), _SIZE_HW, boxes), masks, strict=True)
    )
