"""Images as if taken higher or lower than the labelled ones, alone and as mosaics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, mode

import cv2

from benchmarks.prelabels.quality import f1
from benchmarks.stitching import stitch
from maskloop.loop.model import Model
from maskloop_core.dataset import Sample
from maskloop_core.files import write_atomically
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.images import content_digest

CASES = {
    f"{kind} at {scale}x": (columns, scale)
    for columns, kind in ((1, "alone"), (2, "in 2x2 mosaics"))
    for scale in (1, 0.5, 3)
}


def of_one_size(samples: Sequence[Sample], at_most: int) -> list[Sample]:
    """Spread evenly over those of the commonest size, and take as many as fill whole mosaics."""
    size_hw = mode(sample.size_hw for sample in samples)
    alike = [sample for sample in samples if sample.size_hw == size_hw]
    count = min(at_most, len(alike)) // 4 * 4
    return [alike[index * len(alike) // count] for index in range(count)]


def rescaled(samples: Sequence[Sample], columns: int, scale: float, folder: Path) -> Iterator[Sample]:
    """Write files, since only their features are cached."""
    if (columns, scale) == (1, 1):
        yield from samples
        return
    for start in range(0, len(samples), columns**2):
        parts = samples[start : start + columns**2]
        rgb, true = stitch(parts, columns)
        size_hw = round(rgb.shape[0] * scale), round(rgb.shape[1] * scale)
        path = folder / f"{'-'.join(content_digest(part.path)[:10] for part in parts)}-{scale}.png"
        if not path.exists():
            method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
            scaled = cv2.resize(rgb, size_hw[::-1], interpolation=method)
            write_atomically(path, cv2.imencode(".png", scaled[..., ::-1])[1].tobytes())
        true = (replace(each, mask=resampled(each.mask, rgb.shape[:2], size_hw)) for each in true)
        yield Sample(path.name, path, size_hw, tuple(true))


def measure(model: Model, images: Sequence[Sample], scale: float) -> dict[str, float]:
    """Set the model's choice beside the better of two fixed scales: the labelled one, and the whole image."""
    sides_px = {round(scale * max(model.tiling.tile_hw)), max(images[0].size_hw)}
    fixed = [_labelled(model.with_tile_size(side), images) for side in sides_px]
    names = "f1", "tiles", "fixed_f1", "fixed_tiles"
    return dict(zip(names, (*_labelled(model, images), *max(fixed)), strict=True))


def _labelled(model: Model, images: Sequence[Sample]) -> tuple[float, float]:
    """Return F1, and the tiles that an image takes. Encoding them is nearly all of the cost."""
    pairs = [(image.instances, model.predict(image.path)) for image in images]
    return f1(pairs), fmean(found.scale.tried for _, found in pairs)
