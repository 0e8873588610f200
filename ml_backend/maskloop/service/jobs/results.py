"""The jobs behind the project page's buttons: labelling everything, and drawing images to check."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from maskloop.inference.destination import store_labels
from maskloop.inference.labelling import label_everything
from maskloop.inference.options import LabellingOptions
from maskloop.loop.model import Model
from maskloop.loop.prediction_cache import PredictionCache
from maskloop.service.context import Project
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs import rounds
from maskloop.service.prelabelling import prelabeller
from maskloop.service.results import thumbnails
from maskloop.service.results.findings import (
    PAGE_FOLDER,
    Choices,
    ClassTotal,
    Findings,
    plots_file,
    results_folder,
    results_stamp,
)
from maskloop.service.results.survey import ProjectTallies, Survey, SurveyReport
from maskloop.service.status.summary import labels_stamp
from maskloop.studio.inventory import count_tasks, take_inventory
from maskloop.studio.labels import LabelledTask, training_set
from maskloop.workspace import ProjectFolder
from maskloop_core.dataset import Provenance, Sample
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.files import marking, staged
from maskloop_core.label_studio.config import LabelConfig
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress
from maskloop_core.reports.estimates import LEAST_CHECKS
from maskloop_core.reports.results import OVERLAYS, Outputs, Results
from maskloop_core.reports.tallies import tally_tiles
from maskloop_core.reports.units import Area, Basis, Reference, Units

_TASKS_COMPARED = 40  # the latest labelled ones, in which to look for doubtful labels


def unfinished_marker(project: ProjectFolder) -> Path:
    """It outlasts the job only if the worker is killed, and then the next worker resumes."""
    return project.path / "labelling-everything"


def label_all(project: Project, job: Job, progress: Progress) -> list[Job]:
    current_results(project, progress)
    return [Job(kind=JobKind.SYNC, project=project.key)]


def draw_checks(project: Project, job: Job, progress: Progress) -> list[Job]:
    """Begin a survey, or lengthen one whose checks are done. It is never drawn again for a better result."""
    config = project.studio.config()
    survey = Survey.load_if_sound(Survey.path(project.folder))
    report = report_survey(project, config, project.studio.labels(config, progress))
    if survey is None or report is None or report.is_outdated:
        tallies = ProjectTallies.load(current_results(project, progress) / PAGE_FOLDER / "tallies.json")
        assert tallies
        labelled = {task.id for task in project.studio.labels(config, progress)}
        Survey.draw(config.classes, tallies.by_task, labelled).save(Survey.path(project.folder))
    elif not report.to_check:
        survey.asked += LEAST_CHECKS
        survey.save(Survey.path(project.folder))
    return [Job(kind=JobKind.SYNC, project=project.key)]


def report_survey(
    project: Project, config: LabelConfig, tasks: Sequence[LabelledTask]
) -> SurveyReport | None:
    """Return what the checks say. A damaged survey is listed as a problem until it is replaced."""
    survey = Survey.read(project.folder, notes := Notes())
    project.folder.problems.report("survey", notes.sentences())
    if survey is None:
        return None
    return survey.report(
        config.classes, tasks, {task["id"] for task in project.studio.tasks.find_all(fields="id")}
    )


def current_model(project: Project, progress: Progress) -> tuple[str, Model]:
    """Return the model and its version, once it has learned what is due: a Submit often comes just before."""
    rounds.train(project, Job(kind=JobKind.QUICK_ROUND, project=project.key), progress)
    version, model = prelabeller(project, project.studio.config())
    if model is None:
        raise MaskloopError("there is no model yet; label every object in an image, and Submit it.")
    return version, model


def current_results(project: Project, progress: Progress) -> Path:
    """Return the folder of results, after making them anew if anything has changed."""
    folder, marker = results_folder(project.folder), unfinished_marker(project.folder)
    with FileLock(folder.with_suffix(".lock")), marking(marker):
        (version, model), choices = current_model(project, progress), Choices.of(project.folder)
        config = project.studio.config()
        tasks = project.studio.labels(config, progress, thorough=True)
        stamp = results_stamp(labels_stamp(config, tasks, count_tasks(project.studio)), version, choices)
        earlier = Findings.load_if_sound(Findings.path(folder))
        # An image that was left out may be back.
        if earlier is None or earlier.stamp != stamp or earlier.lacks_images:
            with staged(folder) as aside:
                _make(project, model, config, tasks, choices, stamp, aside, progress)
                shutil.rmtree(folder, ignore_errors=True)
    return folder


def _make(
    project: Project,
    model: Model,
    config: LabelConfig,
    tasks: Sequence[LabelledTask],
    choices: Choices,
    stamp: str,
    out: Path,
    progress: Progress,
) -> None:
    notes, cache = Notes(), project.workspace.predictions
    for problem in filter(None, (task.problem for task in tasks)):
        notes.left_out("labels that cannot be read", problem)
    inventory = take_inventory(project.studio, config, notes, progress)
    options, labelled = _options(project.folder, choices), training_set(tasks, config)
    labelling = label_everything(
        model, inventory.paths, out, cache, options, labelled, notes=notes, progress=progress
    )
    files, results = store_labels(labelling), labelling.results

    progress("Choosing what to show", 0, 0)
    tallies = {name: tally for image in results.measured for name, tally in tally_tiles(image).items()}
    by_task = {
        id: [tallies[name] for name in names] if tallies.keys() >= set(names) else []
        for id, names in inventory.names.items()
    }
    ProjectTallies(by_task=by_task).save(out / PAGE_FOLDER / "tallies.json")
    in_m2 = all(image.scale for image in results.measured)
    Findings(
        stamp=stamp,
        made_at=datetime.now(UTC),
        images=len(labelling.images),
        lacks_images=not all(by_task.values()),
        has_photographs=sum(image.mosaic.source is None for image in results.measured) > 1,
        area_unit="m²" if in_m2 else "px",
        is_approximate=any(image.scale and image.scale.basis is Basis.ALTITUDE for image in results.measured),
        totals=_totals(results, "area_m2" if in_m2 else "area_px"),
        files=sorted(file.name for file in files if OVERLAYS not in file.relative_to(out).parts),
        pictures=thumbnails.pictures(results),
        doubtful_objects=thumbnails.doubtful_objects(
            results, {name: id for id, names in inventory.names.items() for name in names}
        ),
        doubtful_labels=thumbnails.doubtful_labels(results, _compared(model, tasks, PredictionCache(cache))),
        notes=notes.sentences(),
    ).save(Findings.path(out))


def _options(project: ProjectFolder, choices: Choices) -> LabellingOptions:
    plots = None
    if choices.plots:
        from maskloop_core.geo.plots import read_plots  # GDAL takes a while to load

        plots = read_plots(plots_file(project, choices.plots))
    units = Units(reference=Reference.parse(choices.reference) if choices.reference else None)
    min_area = Area.parse(choices.min_area) if choices.min_area else None
    return LabellingOptions(choices.min_score, min_area, outputs=Outputs(units, plots))


def _totals(results: Results, area_column: str) -> list[ClassTotal]:
    totals = {label: ClassTotal(label=label, count=0, reviewed=0, area=0) for label in results.classes}
    for row in (row for image in results.measured for row in image.rows):
        total = totals[row["class"]]
        total.count += 1
        total.reviewed += row["provenance"] != Provenance.MODEL
    for row in (row for image in results.measured for row in image.summary(results.classes)):
        totals[row["class"]].area += row[area_column] or 0
    return list(totals.values())


def _compared(
    model: Model, tasks: Sequence[LabelledTask], cache: PredictionCache
) -> list[tuple[int, Sample, Sample]]:
    compared = []
    for task in sorted(tasks, key=lambda task: task.submitted_at)[-_TASKS_COMPARED:]:
        for sample in filter(lambda sample: sample.reviewed, task.samples):
            with suppress(UnreadableImageError):
                compared.append((task.id, sample, cache.label_one(model, sample.name, sample.path).sample))
    return compared
