"""Getting tasks ready before anybody opens them: their embeddings and their pre-labels."""

from maskloop.embeddings.encoders import FOR_DECODING, Encoders
from maskloop.inference import interactive
from maskloop.loop import similar
from maskloop.service.context import Project
from maskloop.service.job import TITLES, Job, JobKind
from maskloop.service.prelabelling import NO_MODEL_VERSION, model_version, prelabel
from maskloop.service.status.notes import note_unreadable
from maskloop.studio.api import Json
from maskloop.studio.predictions import as_prediction, has_only, is_open_to_prelabels, our_predictions
from maskloop.studio.project_settings import ProjectSettings
from maskloop_core.errors import UnreadableImageError
from maskloop_core.images import read_size_hw
from maskloop_core.images.tiles import Tile
from maskloop_core.progress import Progress

_SCORE_PER_RANK = 1e-4  # the label stream serves the lowest score first, and any real score is above these


def preparing_version(project: Project, encoders: Encoders) -> str:
    return f"{model_version(project)} {encoders.sam2.encoder.key}"


def prepare(project: Project, job: Job, progress: Progress) -> list[Job]:
    """Encode the tasks' images, and bring their pre-labels up to date."""
    settings, predictions = project.studio.settings(), {}
    score = None if job.rank is None else job.rank * _SCORE_PER_RANK
    try:
        for done, task in enumerate(project.studio.tasks.read(job.task_ids)):
            progress(TITLES[job.kind], done, len(job.task_ids))
            try:
                if prediction := _prepare_task(project, settings, task, score):
                    predictions[task["id"]] = prediction
            except UnreadableImageError as error:
                note_unreadable(project.folder, task["id"], error)
    finally:  # what is done is kept, even if the rest has to give way
        project.studio.store_predictions(predictions)
    if job.kind is JobKind.RETRIEVE:
        for task_id in job.task_ids:
            (project.folder.requested / str(task_id)).unlink(missing_ok=True)
    return []


def encode_tiles(project: Project, job: Job, progress: Progress) -> list[Job]:
    config, encoders = project.studio.config(), project.encoders()
    for task in project.studio.tasks.read(job.task_ids):
        for path in project.studio.task_images(task, config).values():
            tiles = interactive.tiles_ahead(path, read_size_hw(path), close_ups=project.has_close_ups)
            encoders.prepare(tiles[1:], FOR_DECODING, progress)
            encoders.prepare(tiles, similar.FEATURES, progress)  # clicks come before F
    return []


def _prepare_task(
    project: Project, settings: ProjectSettings, task: Json, score: float | None
) -> Json | None:
    """Return the task's new prediction, if it needs one."""
    config, paths = settings.config, project.studio.task_images(task, settings.config).values()
    for error in project.encoders().prepare(map(Tile, paths), FOR_DECODING).values():
        raise error
    if not (settings.shows_prelabels and is_open_to_prelabels(task)) or has_only(
        task, model_version(project), score
    ):
        return None
    prediction = prelabel(project, task, config)
    if prediction is None and (score is not None or our_predictions(task)):
        # While no model serves, an empty prediction carries the place, or replaces a retired model's.
        prediction = as_prediction({}, config, NO_MODEL_VERSION)
    return prediction if prediction is None or score is None else prediction | {"score": score}
