"""Finding the rest of an image's objects from a few of them."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from maskloop.loop.model import Model
from maskloop.loop.prediction import Prediction
from maskloop_core.dataset import Dataset, Instance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.geo.bands import Bands
from maskloop_core.images import Pixels
from maskloop_core.images.tiles import ImageArray, Tile
from maskloop_core.metrics.matching import score_of
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent


def find_similar(
    image: str | Path | Pixels,
    examples: Iterable[Instance],
    *,
    rejected: Iterable[Instance] = (),
    earlier: Iterable[Instance] = (),
    model: Model | None = None,
    min_score: float | None = None,
    bands: Bands = (),
    device: str | None = None,
    progress: Progress = silent,
) -> Prediction:
    """Return the other objects that look like the `examples`, in an image file or an (H, W, 3) RGB array.

    `rejected` objects count against their look-alikes, and are never returned. Those of an `earlier`
    answer that were not rejected are favoured. A `model` has a say too.
    """
    from maskloop.api.encoders import load_encoders
    from maskloop.inference.box_to_mask import outline_boxes
    from maskloop.loop.similar import THRESHOLD, Search
    from maskloop.settings import load_settings

    given, refused, kept = tuple(examples), tuple(rejected), tuple(earlier)
    if strange := [each for each in (*given, *refused, *kept) if not isinstance(each, Instance)]:
        raise MaskloopError(f"`find_similar` takes instances, not a {type(strange[0]).__name__}.")
    path, rgb = (Path("array"), image) if isinstance(image, np.ndarray) else (Path(image), None)
    trained = None
    if model is not None:
        from maskloop.loop.loop_model import LoopModel

        if not isinstance(model, LoopModel):
            raise MaskloopError("`find_similar` starts only from a model that `fit` or a workspace gave.")
        trained, bands = model, model.tiling.bands_for(path if rgb is None else rgb, bands)
    encoders = trained.encoders if trained else load_encoders(load_settings(device=device), None, progress)
    whole = Tile(path if rgb is None else ImageArray.of(rgb), bands=tuple(bands))
    sample = Sample(path.name, path, whole.size_hw, given, bands=whole.bands)
    if any(each.box_only for each in given):
        if rgb is not None:
            raise MaskloopError(
                "Boxes and points are outlined only in files; give masks, or the image's path."
            )
        given = outline_boxes(encoders, Dataset((), (sample,)), Notes(), progress).samples[0].instances

    decoder = trained.decoder if trained else encoders.sam2.decoder
    search = Search(encoders, decoder, whole, given, [each.mask for each in refused], trained, earlier=kept)
    for done, window in enumerate(search.windows):
        progress("Searching tiles", done, len(search.windows))
        search.in_tile(window)
    threshold = THRESHOLD if min_score is None else min_score
    found = tuple(each for each in search.merged() if score_of(each) >= threshold)
    classes = tuple(dict.fromkeys(each.label for each in (*given, *found)))
    return Prediction(replace(sample, instances=found, partial=True), classes, rgb)
