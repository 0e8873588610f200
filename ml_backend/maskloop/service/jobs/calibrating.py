"""Making the int8 encoder from a project's own images, in a child process that gives its 3 GB back."""

import sys
import time
from pathlib import Path

from maskloop.processes import Service, end_with_parent
from maskloop.service.context import Resources
from maskloop.service.jobs.job import Job, Kind
from maskloop.service.jobs.ordering import random_untouched_images
from maskloop.service.jobs.rounds import giving_way
from maskloop.settings import load_settings
from maskloop_core.errors import MaskloopError
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress
from maskloop_models.sam2.calibration import calibrate_encoder

_IMAGES = 12


def is_calibrated(resources: Resources) -> bool:
    """A workspace tries once for each SAM2, whatever the verdict."""
    return resources.encoder_folder().exists()


def calibrate(resources: Resources, job: Job, progress: Progress) -> None:
    folder, progress = resources.encoder_folder(), giving_way(resources, job, progress)
    if is_calibrated(resources):
        return
    images = map(str, random_untouched_images(resources, job.project_key, _IMAGES))
    with Service("Calibration", [__name__, *images], resources.settings.as_environment()) as child:
        while (status := child.exit_status()) is None:
            progress("Calibrating a faster encoder", 0, 0)
            time.sleep(0.2)
    folder.mkdir(parents=True, exist_ok=True)
    if status:
        raise MaskloopError("the usual encoder stays in use; the log has the details.")
    resources.queue.put(Job(kind=Kind.SYNC, project=job.project))


def main() -> None:
    end_with_parent()
    resources = Resources(load_settings())
    calibrate_encoder(
        resources.sam(), [Tile(Path(image)) for image in sys.argv[1:]], resources.encoder_folder()
    )


if __name__ == "__main__":
    main()
