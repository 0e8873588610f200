"""An int8 encoder, calibrated on the user's own images and kept only if it agrees with float32 there."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import openvino

from maskloop_core.errors import UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import read_rgb
from maskloop_core.progress import Progress, silent
from maskloop_models.openvino_setup import CORE, quiet_nncf
from maskloop_models.sam2.encoder import Encoder, stretch_to_input
from maskloop_models.sam2.loading import Sam2
from maskloop_models.sam2.openvino_runtime import ENCODER_FILE, OpenVinoGraph, OpenVinoRuntime
from maskloop_models.sam2.records import INPUT_PX, Prompt

MIN_AGREEMENT = 0.97
WORTHWHILE_IMAGES = 300  # calibrating costs as much time as int8 saves on about this many
_IMAGES = 8  # half calibrate, and the other half judge
_MIN_OBJECTS = 20
_SIZE_HW = INPUT_PX, INPUT_PX


@dataclass(frozen=True, slots=True)
class Calibration:
    accepted: bool
    agreement: float  # mean IoU between the masks that the two encoders give for the same boxes


def calibrate_encoder(
    sam: Sam2, images: Sequence[Path], folder: Path, progress: Progress = silent
) -> Calibration | None:
    """Make `folder` for `Sam2.load_encoder`, or recall the verdict that it already holds.

    Return None, leaving nothing, on a GPU and while there are too few images or objects to judge on.
    """
    if manifest := sam.weights.read_manifest(folder):
        return Calibration(bool(manifest["calibration"]), manifest["agreement"])
    runtime = sam.runtime
    if not isinstance(runtime, OpenVinoRuntime) or len(pixels := _sample(images)) < _IMAGES:
        return None
    progress("Calibrating a faster encoder", 0, 0)
    source = runtime.folder / ENCODER_FILE
    exam = _exam(sam, Encoder("float32", OpenVinoGraph(source, "f32", runtime.threads)), pixels[1::2])
    if sum(len(boxes) for _, boxes, _ in exam) < _MIN_OBJECTS:
        return None
    shutil.rmtree(folder, ignore_errors=True)  # made for other weights, if it exists
    with staged(folder) as aside:
        aside.mkdir()
        openvino.save_model(_quantised(source, pixels[::2]), aside / ENCODER_FILE, compress_to_fp16=False)
        agreement = _agreement(sam, Encoder("int8", runtime.encoder(aside)), exam)
        digest = None
        if agreement >= MIN_AGREEMENT:
            digest = hashlib.sha256((aside / ENCODER_FILE).with_suffix(".bin").read_bytes()).hexdigest()[:12]
        sam.weights.write_manifest(aside, calibration=digest, agreement=agreement)
    return Calibration(digest is not None, agreement)


def _sample(images: Sequence[Path]) -> list[np.ndarray]:
    pixels = []
    for index in np.random.default_rng(0).permutation(len(images)):
        with suppress(UnreadableImageError):
            pixels.append(stretch_to_input(read_rgb(images[index], at_least_px=INPUT_PX)))
        if len(pixels) == _IMAGES:
            break
    return pixels


def _quantised(source: Path, pixels: list[np.ndarray]) -> openvino.Model:
    with quiet_nncf() as nncf:
        return nncf.quantize(
            CORE.read_model(source),
            nncf.Dataset(pixels),
            subset_size=len(pixels),
            model_type=nncf.ModelType.TRANSFORMER,
            advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True),
        )


class _Question(NamedTuple):
    rgb: np.ndarray
    boxes: list[Prompt]
    masks: list[Mask]


def _exam(sam: Sam2, reference: Encoder, pixels: list[np.ndarray]) -> list[_Question]:
    """There are no labels yet, so objects are found by clicking on a grid and keeping the sure masks."""
    spots = np.linspace(0, INPUT_PX, 17)[1::2].tolist()
    clicks = [Prompt(None, ((x, y),), (True,)) for y in spots for x in spots]
    exam = []
    for rgb in pixels:
        features = reference.encode(rgb)
        objects: list[Mask] = []
        for found in sam.decoder.decode(features, _SIZE_HW, clicks):
            if found.mask and found.score >= 0.7 and all(found.mask.iou(other) < 0.5 for other in objects):
                objects.append(found.mask)
        boxes = [Prompt(mask.box_xyxy) for mask in objects]
        exam.append(
            _Question(rgb, boxes, [each.mask for each in sam.decoder.decode(features, _SIZE_HW, boxes)])
        )
    return exam


def _agreement(sam: Sam2, encoder: Encoder, exam: list[_Question]) -> float:
    return fmean(
        answer.mask.iou(mask)
        for rgb, boxes, masks in exam
        for answer, mask in zip(sam.decoder.decode(encoder.encode(rgb), _SIZE_HW, boxes), masks, strict=True)
    )
