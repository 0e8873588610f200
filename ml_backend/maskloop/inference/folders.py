"""Running a model over images, folders and videos."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import orjson
from PIL import Image

from maskloop.loop.model import Model
from maskloop.loop.prediction import Prediction
from maskloop_core.dataset import Dataset, Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.geo.bands import Bands
from maskloop_core.images import Pixels, find_images, read_rgb
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.reports.overlays import draw_overlay

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"})
_OVERLAY_PX = 1500  # the overlay of a very large image is reduced, but not below this
_MOST_STREAMS = min(4, os.cpu_count() or 1)
_WORKERS = _MOST_STREAMS + 1  # one reads or decodes while the others run the network

_Predict = Callable[[Path | Pixels], Prediction]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def find_sources(paths: Iterable[Path], skipped: Path) -> dict[Path, str]:
    """Return each image and video with its name in the results. The folder `skipped` is passed over."""
    found: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise MaskloopError(f"{path} does not exist.")
        if not path.is_dir():
            found[path] = path.name
            continue
        videos = sorted(file for file in path.rglob("[!.]*") if _is_video(file))
        files = [
            f for f in [*find_images(path), *videos] if not f.resolve().is_relative_to(skipped.resolve())
        ]
        if not files:
            raise MaskloopError(f"{path} holds no images or videos.")
        found |= {file: file.relative_to(path).as_posix() for file in files}
    if len(set(found.values())) < len(found):
        return {file: file.as_posix() for file in found}
    return found


def streams_for(sources: Iterable[Path]) -> int:
    """A lone image gets all the cores. Several, or a video's frames, run side by side."""
    return min(_MOST_STREAMS, sum(_MOST_STREAMS if _is_video(path) else 1 for path in sources))


def refuse_to_replace_labels(path: Path) -> None:
    """Earlier predictions may be overwritten, but a dataset's own file often has the same name."""
    if not path.exists():
        return
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        annotations = orjson.loads(path.read_bytes())["annotations"]
        if all(annotation.get("provenance") == Provenance.MODEL for annotation in annotations):
            return
    raise MaskloopError(f"{path} holds more than a model's predictions; choose another --out.")


def predict_sources(
    model: Model,
    sources: dict[Path, str],
    overlays: Path | None,
    notes: Notes,
    *,
    min_score: float | None = None,
    bands: Bands = (),
    every: int = 1,
    progress: Progress = silent,
) -> Dataset:
    """Give a sample for each image, and for every `every`th frame. What cannot be read goes to `notes`."""
    names, predict = UniqueNames(), partial(model.predict, min_score=min_score, bands=bands)
    stems = {path: Path(names.claim(name)).stem for path, name in sources.items()}

    def overlay_of(path: Path, suffix: str) -> Path | None:
        return overlays and overlays / f"{stems[path]}{suffix}"

    def attempt(path: Path) -> Sample | None:
        try:
            return _predict_image(predict, path, sources[path], overlay_of(path, ".jpg"))
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
            return None

    samples = []
    images = [path for path in sources if not _is_video(path)]
    for done, sample in enumerate(_in_order(attempt, images), start=1):
        progress("Predicting", done, len(images))
        samples += [sample] if sample else []
    for path in filter(_is_video, sources):
        frames = list(_predict_video(predict, path, sources[path], overlay_of(path, ".mp4"), every, progress))
        if not frames:
            notes.left_out("unreadable video", sources[path])
        samples += frames
    if not samples:
        raise MaskloopError(" ".join(["Nothing could be read.", *notes.summary()]))
    return Dataset(model.classes, tuple(samples))


def _predict_image(predict: _Predict, path: Path, name: str, overlay: Path | None) -> Sample:
    prediction = predict(path)
    sample = replace(prediction.sample, name=name)
    if overlay:
        pixels = read_rgb(path, bands=sample.bands, at_least_px=_OVERLAY_PX)
        with staged(overlay) as aside:
            drawn = draw_overlay(pixels, sample.instances, prediction.classes, sample.size_hw)
            Image.fromarray(drawn).save(aside, quality=90)
    return sample


def _predict_video(
    predict: _Predict, path: Path, name: str, overlay: Path | None, every: int, progress: Progress
) -> Iterator[Sample]:
    def predict_frame(numbered: tuple[int, Pixels]) -> tuple[Sample, Pixels]:
        number, frame = numbered
        prediction = predict(frame)
        sample = replace(prediction.sample, name=f"{name}#{number}", path=Path(f"{path}#{number}"))
        return sample, draw_overlay(frame, sample.instances, prediction.classes) if overlay else frame

    with ExitStack() as stack:
        video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        stack.callback(video.release)
        total, fps = max(0, int(video.get(cv2.CAP_PROP_FRAME_COUNT))), video.get(cv2.CAP_PROP_FPS)
        writer = None
        for done, (sample, drawn) in enumerate(_in_order(predict_frame, _frames(video, every))):
            progress(f"Predicting {name}", done * every, total)
            if overlay:
                if writer is None:
                    aside, codec = stack.enter_context(staged(overlay)), cv2.VideoWriter.fourcc(*"mp4v")
                    writer = cv2.VideoWriter(str(aside), codec, max(1, fps / every), sample.size_hw[::-1])
                    stack.callback(writer.release)
                writer.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))
            yield sample


def _frames(video: cv2.VideoCapture, every: int) -> Iterator[tuple[int, Pixels]]:
    for number in count():
        if not video.grab():
            return
        if number % every == 0:
            yield number, np.asarray(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB), np.uint8)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _in_order(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Map on several threads without reading far ahead, as `Executor.map` would through a whole video."""
    with ThreadPoolExecutor(_WORKERS) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _WORKERS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
