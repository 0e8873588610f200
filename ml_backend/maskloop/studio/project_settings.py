"""The projects of a Label Studio and their settings."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from maskloop.studio.api import ONCE, Studio, StudioError
from maskloop.workspace import ProjectKey
from maskloop_core.label_studio.config import LabelConfig, parse_config

INFORMATIVE_ORDER = "Uncertainty sampling"
# Without the counters, which are costly in a large project.
_FIELDS = (
    "id,created_at,title,label_config,model_version,sampling,show_collab_predictions,"
    "expert_instruction,show_instruction,evaluate_predictions_automatically"
)
_MAX_TITLE_CHARACTERS = 50
_PROJECTS_LISTED = 10


@dataclass(frozen=True)
class ProjectSettings:
    """The fields have Label Studio's names."""

    key: ProjectKey
    title: str
    label_config: str
    model_version: str | None
    sampling: str | None
    show_collab_predictions: bool
    expert_instruction: str | None
    show_instruction: bool
    evaluate_predictions_automatically: bool

    @property
    def config(self) -> LabelConfig:
        return parse_config(self.label_config)

    @property
    def name(self) -> str:
        return f'project {self.key.id}, "{self.title}"'

    @property
    def shows_prelabels(self) -> bool:
        """Label Studio empties `model_version` when the project's model is deleted."""
        return bool(self.show_collab_predictions and self.model_version)

    @property
    def has_informative_order(self) -> bool:
        return self.sampling == INFORMATIVE_ORDER


def read_settings(studio: Studio, project_id: int) -> ProjectSettings:
    with studio.sdk(f"read project {project_id}") as sdk:
        found = sdk.projects.get(
            project_id, request_options={"additional_query_parameters": {"include": _FIELDS}}
        )
    return ProjectSettings(
        ProjectKey(found.id, int(found.created_at.timestamp())),
        *(getattr(found, name) for name in _FIELDS.split(",")[2:]),
    )


def find_settings(studio: Studio, project_id: int) -> ProjectSettings | None:
    """Return None if there is no such project."""
    try:
        return read_settings(studio, project_id)
    except StudioError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


def change_settings(studio: Studio, project_id: int, **changes: Any) -> None:
    with studio.sdk(f"change project {project_id}") as sdk:
        sdk.projects.update(project_id, **changes)


def create_project(studio: Studio, title: str, label_config: str) -> int:
    with studio.sdk("create a project") as sdk:
        title = title[:_MAX_TITLE_CHARACTERS]
        return sdk.projects.create(title=title, label_config=label_config, request_options=ONCE).id


def first_projects(studio: Studio) -> dict[int, str]:
    """Return the titles of the first few projects, by id."""
    with studio.sdk("list the projects") as sdk:
        page = sdk.projects.list(include="id,title", page_size=_PROJECTS_LISTED)
    return {project.id: project.title for project in page.items or ()}
