"""What the project page shows beyond the status: advice, work in hand, findings and downloads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from maskloop.service.job import TITLES, JobKind, JobState
from maskloop.service.results.downloads import DOWNLOAD_KINDS, Download
from maskloop.service.results.findings import Choices, Findings, results_folder, results_stamp
from maskloop.service.schedule import LANES
from maskloop.service.status.advice import advise
from maskloop.service.status.report import JobStatus, ProjectStatus, Status
from maskloop.workspace import ProjectKey, Workspace

_HOUSEKEEPING = (JobKind.SYNC, JobKind.WARM_UP)  # too frequent and too brief to be worth a line in the queue
_NOTICE_LASTS = timedelta(minutes=5)


@dataclass(frozen=True)
class ProjectPage:
    status: ProjectStatus
    editor_url: str  # of the project's task list
    advice: list[str]
    waiting: list[str]
    busy: set[str]  # the kinds of jobs and downloads that are queued or running
    failed: set[str]
    had_nothing_to_learn: bool  # when Start Training was last pressed, a moment ago
    choices: Choices
    findings: Findings | None
    are_findings_current: bool
    downloads: dict[str, Download]  # the latest of each kind

    @property
    def can_label(self) -> bool:
        """There is a model, or something to learn one from."""
        return self.status.has_model or bool(self.status.labels and any(self.status.labels.objects.values()))


def project_pages(workspace: Workspace, status: Status, studio_url: str) -> list[ProjectPage]:
    return [_page(workspace, project, status.jobs, studio_url) for project in status.projects]


def _page(
    workspace: Workspace, status: ProjectStatus, jobs: Sequence[JobStatus], studio_url: str
) -> ProjectPage:
    folder, labels = workspace.project(ProjectKey.parse(status.key)), status.labels
    own = [each for each in jobs if each.job.project == folder.key]
    choices, findings = Choices.of(folder), Findings.load_if_sound(Findings.path(results_folder(folder)))
    asked_at = labels.idle_request_at if labels else None
    made = {kind: Download.load_if_sound(Download.path(folder, kind)) for kind in DOWNLOAD_KINDS}
    return ProjectPage(
        status=status,
        editor_url=f"{studio_url}/projects/{status.id}/data",
        advice=advise(status),
        waiting=_waiting(own, jobs),
        busy={_name(each) for each in own if each.state is not JobState.FAILED},
        failed={_name(each) for each in own if each.state is JobState.FAILED},
        had_nothing_to_learn=bool(asked_at and datetime.now(UTC) - asked_at < _NOTICE_LASTS),
        choices=choices,
        findings=findings,
        are_findings_current=bool(
            labels
            and findings
            and findings.stamp == results_stamp(labels.stamp, labels.model_version, choices)
        ),
        downloads={kind: download for kind, download in made.items() if download},
    )


def _name(status: JobStatus) -> str:
    return status.job.arguments[0] if status.job.kind is JobKind.EXPORT else status.job.kind


def _waiting(own: Sequence[JobStatus], jobs: Sequence[JobStatus]) -> list[str]:
    """Say what is queued, and behind what: a worker runs one job of each lane at a time."""
    queued = Counter(each.job.kind for each in own if each.state is JobState.QUEUED)
    running = [each.job for each in jobs if each.state is JobState.RUNNING]
    lines = []
    for lane in LANES:
        ahead = next((job.kind for job in running if job.kind in lane), None)
        for kind in (kind for kind in lane if queued[kind] and kind not in (*_HOUSEKEEPING, ahead)):
            after = f", after {TITLES[ahead][0].lower()}{TITLES[ahead][1:]}" if ahead else ""
            lines.append(TITLES[kind] + after)
            ahead = kind
    return lines
