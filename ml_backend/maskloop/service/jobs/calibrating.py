"""Making the int8 encoder from a project's own images, in a child process that gives its 3 GB back."""

import sys
import time
from pathlib import Path

from maskloop.api.encoders import calibration_folder, load_encoders
from maskloop.embeddings import Encoders
from maskloop.processes import Service, end_with_parent
from maskloop.service.context import Project
from maskloop.service.job import TITLES, Job, JobKind
from maskloop.service.jobs.ordering import random_untouched_images
from maskloop.settings import load_settings
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress
from maskloop_models.sam2.calibration import WORTHWHILE_IMAGES, calibrate_encoder

_IMAGES = 12


def wants_calibration(workspace: Workspace, encoders: Encoders, untouched_tasks: int) -> bool:
    """A workspace tries once for each SAM2, whatever comes of it."""
    return untouched_tasks >= WORTHWHILE_IMAGES and not calibration_folder(workspace, encoders.sam2).exists()


def calibrate(project: Project, job: Job, progress: Progress) -> list[Job]:
    folder = calibration_folder(project.workspace, project.encoders().sam2)
    if folder.exists():
        return []
    images = map(str, random_untouched_images(project.studio, _IMAGES))
    with Service("Calibration", [__name__, *images], project.settings.as_environment()) as child:
        while (status := child.exit_status()) is None:
            progress(TITLES[job.kind], 0, 0)
            time.sleep(0.2)
    folder.mkdir(parents=True, exist_ok=True)
    if status:
        raise MaskloopError("the usual encoder stays in use; the log has the details.")
    return [Job(kind=JobKind.SYNC, project=project.key)]


def main() -> None:
    end_with_parent()
    workspace = Workspace((settings := load_settings()).workspace)
    sam2 = load_encoders(settings, workspace).sam2
    calibrate_encoder(
        sam2, [Tile(Path(image)) for image in sys.argv[1:]], calibration_folder(workspace, sam2)
    )


if __name__ == "__main__":
    main()
