"""Labelling a video frame by frame. Frames are not saved, so each is measured and drawn as it passes."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from maskloop.inference.options import LabellingOptions
from maskloop.inference.sources import in_order
from maskloop.loop.model import Model
from maskloop.loop.prediction_cache import LabelledImage
from maskloop_core.files import staged
from maskloop_core.geo.mosaic import Mosaic
from maskloop_core.images import Pixels
from maskloop_core.images.video import Video
from maskloop_core.metrics.matching import score_of
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.reports.overlays import draw_mosaic
from maskloop_core.reports.results import Results


def label_video(
    model: Model,
    path: Path,
    name: str,
    results: Results,
    options: LabellingOptions,
    notes: Notes,
    progress: Progress,
) -> list[LabelledImage]:
    def predict(numbered: tuple[int, Pixels]) -> Mosaic:
        number, rgb = numbered
        sample = model.predict(rgb, options.min_score).sample
        return Mosaic.of(replace(sample, name=f"{name}#{number}", path=Path(f"{path}#{number}")), rgb)

    video, frames, writer = Video(path), [], None
    with ExitStack() as stack:
        for done, frame in enumerate(in_order(predict, video.frames(options.every), model.threads)):
            progress(f"Labelling {name}", done * options.every, video.frame_count)
            frame = options.without_small(frame, notes)
            if options.outputs.overlays:
                picture = draw_mosaic(replace(frame, name=name), results.classes, results.next_id, zoom=1)
                if writer is None:
                    aside = stack.enter_context(staged(results.picture_path(name, ".mp4")))
                    codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), max(1, video.frames_per_s / options.every)
                    writer = cv2.VideoWriter(str(aside), codec, rate, picture.size)
                    stack.callback(writer.release)
                writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
            (sample,) = frame.cut(results.next_id).values()
            frames.append(LabelledImage(sample, model.uncertainty(map(score_of, sample.instances))))
            results.add(frame, draw=False)
    return frames
