"""Comparing Label Studio with the workspace, and asking the schedule what follows from the difference."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from filelock import Timeout

from maskloop.service import schedule
from maskloop.service.context import Project
from maskloop.service.failures import Failures
from maskloop.service.job import Job, JobKind
from maskloop.service.jobs.preparing import preparing_version
from maskloop.service.jobs.results import report_survey
from maskloop.service.jobs.rounds import read_training_state
from maskloop.service.jobs.upkeep import follow_labels, update_problems
from maskloop.service.prelabelling import NO_MODEL_VERSION, model_version
from maskloop.service.results.survey import Survey
from maskloop.service.status.summary import LabelSummary
from maskloop.studio.inventory import count_tasks
from maskloop.studio.labels import LabelledTask
from maskloop.studio.project_settings import ProjectSettings
from maskloop_core.progress import Progress

log = logging.getLogger(__name__)

_BACKLOG_TASKS = 1000  # enough to keep a few workers busy until the next periodic sync


def sync(project: Project, job: Job, progress: Progress) -> list[Job]:
    folder, failures = project.folder, Failures(project.workspace)
    if (settings := project.studio.settings_if_present()) is None:
        log.info(
            "Project %d is no longer in Label Studio; its rounds stay in %s.", folder.key.id, folder.path
        )
        folder.gone.touch()
        return []
    tasks = project.studio.labels(settings.config, progress)
    with suppress(Timeout), project.registry.training_lock().acquire(blocking=False):  # else after the round
        follow_labels(project, tasks, settings.config)
    update_problems(project, tasks, settings.config)
    upcoming, untouched = project.studio.upcoming_task_ids(project.settings.ahead)
    (summary := _summary(project, settings, tasks, untouched)).save(LabelSummary.path(folder))
    if settings.has_informative_order:
        project.studio.order_by_version(settings, model_version(project), project.settings.credentials)

    encoders, now = project.encoders(progress), datetime.now(UTC)
    requested, outdated = _backlog(project, settings)
    state = schedule.ProjectState(
        key=project.key,
        training=read_training_state(project, tasks, settings.config, encoders),
        version=preparing_version(project, encoders),
        upcoming=upcoming,
        ranks=settings.has_informative_order,
        untouched=untouched,
        requested=requested,
        outdated=outdated,
        failures=[failure for failure in failures.all() if failure.job.project == project.key],
    )

    needed = set(schedule.needed_jobs(state, now))
    for failure in state.failures:
        if failure.job not in needed and failure.job.kind not in schedule.BY_REQUEST:
            failures.forget(failure.job)
    if state.training.requested and schedule.due_round(state.training, now) is not JobKind.QUICK_ROUND:
        folder.round_requested.unlink(missing_ok=True)
        summary.idle_request_at = now
        summary.save(LabelSummary.path(folder))
    return schedule.plan(state, now)


def _summary(
    project: Project, settings: ProjectSettings, tasks: list[LabelledTask], untouched: int
) -> LabelSummary:
    summary = LabelSummary.of(settings.title, settings.config, tasks, count_tasks(project.studio), untouched)
    summary.model_version = model_version(project)
    earlier = LabelSummary.load_if_sound(LabelSummary.path(project.folder))
    if earlier and earlier.stamp == summary.stamp:
        summary.idle_request_at = earlier.idle_request_at
    if (survey := Survey.path(project.folder)).exists():
        summary.survey_stamp = f"{summary.stamp} {survey.stat().st_mtime_ns}"
    if earlier and earlier.survey_stamp == summary.survey_stamp:
        summary.survey = earlier.survey
    else:
        summary.survey = report_survey(project, settings.config, tasks)
    return summary


def _backlog(project: Project, settings: ProjectSettings) -> tuple[list[int], list[int]]:
    """Return the tasks whose pre-labels were asked for, or else those whose pre-labels are out of date."""
    version = model_version(project)
    has_model = version != NO_MODEL_VERSION
    if not settings.shows_prelabels or not (has_model or project.registry.rounds(newest=1)):
        return [], []
    if has_model and (
        requested := sorted(int(path.name) for path in project.folder.requested.glob("[0-9]*"))
    ):
        return requested[:_BACKLOG_TASKS], []
    return [], project.studio.outdated_task_ids(version, _BACKLOG_TASKS)
