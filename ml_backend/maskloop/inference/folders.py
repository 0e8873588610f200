"""Running a trained segmenter over images, folders and videos."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import orjson
from PIL import Image

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import staged
from maskloop_core.images import Pixels, find_images, read_rgb, read_size_hw
from maskloop_core.names import UniqueNames
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, silent
from maskloop_core.reports.overlays import draw_overlay
from maskloop_models.segmenters.predictor import Predictor

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"})
_OVERLAY_PX = 1500  # the overlay of a very large image is reduced, but not below this
_MOST_STREAMS = min(4, os.cpu_count() or 1)
_WORKERS = _MOST_STREAMS + 1  # one reads or decodes while the others run the network

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    predictor: Predictor,
    sources: dict[Path, str],
    overlays: Path | None,
    notes: Notes,
    *,
    every: int = 1,
    progress: Progress = silent,
) -> Dataset:
    """Give a sample for each image, and for every `every`th frame. What cannot be read goes to `notes`."""
    names = UniqueNames()
    stems = {path: Path(names.claim(name)).stem for path, name in sources.items()}

    def overlay_of(path: Path, suffix: str) -> Path | None:
        return overlays and overlays / f"{stems[path]}{suffix}"

    def attempt(path: Path) -> Sample | None:
        try:
            return _predict_image(predictor, path, sources[path], overlay_of(path, ".jpg"))
        except UnreadableImageError as error:
            notes.left_out("unreadable image", error)
            return None

    samples = []
    images = [path for path in sources if not _is_video(path)]
    for done, sample in enumerate(_in_order(attempt, images), start=1):
        progress("Predicting", done, len(images))
        samples += [sample] if sample else []
    for path in filter(_is_video, sources):
        frames = list(
            _predict_video(predictor, path, sources[path], overlay_of(path, ".mp4"), every, progress)
        )
        if not frames:
            notes.left_out("unreadable video", sources[path])
        samples += frames
    if not samples:
        raise MaskloopError(" ".join(["Nothing could be read.", *notes.summary()]))
    return Dataset(predictor.card.classes, tuple(samples))


def _predict_image(predictor: Predictor, path: Path, name: str, overlay: Path | None) -> Sample:
    sample = _sample(name, path, read_size_hw(path), predictor.predict(path))
    if overlay:
        pixels = read_rgb(path, at_least_px=_OVERLAY_PX)
        with staged(overlay) as aside:
            drawn = draw_overlay(pixels, sample.instances, predictor.card.classes, sample.size_hw)
            Image.fromarray(drawn).save(aside, quality=90)
    return sample


def _predict_video(
    predictor: Predictor, path: Path, name: str, overlay: Path | None, every: int, progress: Progress
) -> Iterator[Sample]:
    def predict_frame(numbered: tuple[int, Pixels]) -> tuple[Sample, Pixels]:
        number, frame = numbered
        size_hw = frame.shape[0], frame.shape[1]
        sample = _sample(f"{name}#{number}", Path(f"{path}#{number}"), size_hw, predictor.predict(frame))
        return sample, draw_overlay(frame, sample.instances, predictor.card.classes) if overlay else frame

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


def _sample(name: str, path: Path, size_hw: tuple[int, int], instances: Sequence[Instance]) -> Sample:
    # Where the model found nothing, nobody has checked that there is nothing.
    return Sample(name, path, size_hw, tuple(instances), partial=not instances)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map on several threads without reading far ahead, as `Executor.map` would through a whole video."""
    with ThreadPoolExecutor(_WORKERS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _WORKERS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
