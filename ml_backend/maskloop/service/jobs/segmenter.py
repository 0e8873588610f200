"""Training the project page's small model, as `maskloop train --data WORKSPACE` would."""

import logging
import shutil
from pathlib import Path

from maskloop.api.teaching import TrainingData
from maskloop.service.context import Project
from maskloop.studio.inventory import take_inventory
from maskloop.workspace import ProjectFolder
from maskloop_core.files import marking, write_atomically
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, within
from maskloop_models.runtimes.devices import cuda_or_cpu
from maskloop_models.segmenters.catalog import RECOMMENDED
from maskloop_models.segmenters.run import CONFIG_FILE

log = logging.getLogger(__name__)

_SUMMARY_FILE = "summary.txt"


def unfinished_marker(project: ProjectFolder) -> Path:
    """It outlasts the job only if the worker is killed, and then the next worker resumes."""
    return project.path / "training-a-segmenter"


def current_run(project: Project, labels_stamp: str, progress: Progress) -> Path:
    """Return the run for these labels and images. One that was cut off resumes, and older ones go."""
    home = project.folder.path / "segmenter"
    run = home / labels_stamp / "run"
    if (run / _SUMMARY_FILE).exists():
        return run
    for folder in home.glob("*"):
        if folder != run.parent or (run / CONFIG_FILE).exists():  # trained, but cut off before its summary
            shutil.rmtree(folder)
    with marking(unfinished_marker(project.folder)):
        summary = _train(project, run, within("Small model", progress))
    write_atomically(run / _SUMMARY_FILE, "".join(f"{line}\n" for line in summary).encode())
    return run


def read_summary(run: Path) -> list[str]:
    return (run / _SUMMARY_FILE).read_text("utf-8").splitlines()


def _train(project: Project, run: Path, progress: Progress) -> list[str]:
    from maskloop.api.training import TrainingSettings, add_onnx, train_segmenter
    from maskloop.studio.exporting import read_project

    notes = Notes()
    labelled = read_project(project.studio, name_unlabelled=False, notes=notes, progress=progress)
    images = take_inventory(project.studio, project.studio.config(), notes, progress).paths
    given = TrainingData.of(labelled, images, project.workspace, notes)
    settings = TrainingSettings(RECOMMENDED, device=cuda_or_cpu(project.encoders().sam2.device))
    summary = train_segmenter(given, run, settings, progress, log.info)
    add_onnx(run, progress)
    return [*summary, *notes.sentences()]
