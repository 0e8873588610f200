"""Finding the tasks that already show a dataset's images."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2

from maskloop.studio.images import image_urls
from maskloop.studio.project import StudioProject
from maskloop_core.dataset import Sample
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.images.duplicates import read_thumbnail
from maskloop_core.label_studio.tasks import image_name
from maskloop_core.names import folded
from maskloop_core.progress import Progress

_REENCODING_GREY_LEVELS = 8  # the most that saving an image again changes a pixel of its thumbnail


def tasks_showing(
    project: StudioProject, data_key: str, samples: Sequence[Sample], progress: Progress
) -> dict[int, Sample]:
    """Return samples by task id. A like name suggests a task, and its pixels decide."""
    by_name = defaultdict(list)
    for task in project.tasks.find_all(fields="id,data"):
        with suppress(UnreadableImageError, ValueError):
            (url,) = image_urls(task, data_key).values()
            by_name[_name_key(image_name(task, url))].append((task["id"], url))

    known: dict[int, Sample] = {}
    for done, sample in enumerate(samples):
        progress("Looking for the images in the project", done, len(samples))
        for task_id, url in dict.fromkeys(
            by_name[_name_key(sample.name)] + by_name[_name_key(sample.path.name)]
        ):
            with suppress(UnreadableImageError):
                if task_id not in known and _shows(project.images.fetch(url, project.key, task_id), sample):
                    known[task_id] = sample
                    break
    return known


def _name_key(name: str) -> str:
    """Keep what survives an upload and a change of format."""
    return re.sub(r"[\W_]", "", folded(Path(name).stem))


def _shows(path: Path, sample: Sample) -> bool:
    if read_size_hw(path) != sample.size_hw:
        return False
    difference = cv2.absdiff(read_thumbnail(path), read_thumbnail(sample.path, sample.bands))
    return int(difference.max()) <= _REENCODING_GREY_LEVELS
