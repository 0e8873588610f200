"""The parts of Label Studio's requests that the backend reads. Regions stay unparsed until needed."""

from datetime import datetime
from typing import Annotated, TypeVar

import orjson
from pydantic import BaseModel, Field, ValidationError

from maskloop.studio.api import Json
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError

MAX_PREDICT_BYTES = 256_000_000  # every annotation and prediction of up to thousands of tasks
MAX_REQUEST_BYTES = 16_000_000
MAX_PROMPTS = 200
MAX_TASKS = 100_000


class SavedDraft(BaseModel):
    updated_at: str = ""
    result: list[Json] | None = None


class Task(BaseModel):
    id: int = Field(0, ge=0)
    data: Json
    drafts: list[SavedDraft] = []
    predictions: list[Json] = []


class Context(BaseModel):
    result: Annotated[list[Json], Field(max_length=2 * MAX_PROMPTS)] = []  # a prompt comes as two results


class Params(BaseModel):
    context: Context | None = None  # None asks for pre-labels


class Setup(BaseModel):
    project: str

    @property
    def project_key(self) -> ProjectKey:
        return ProjectKey.parse(self.project)


class Predict(Setup):
    tasks: list[Task] = Field(min_length=1, max_length=MAX_TASKS)
    label_config: str
    params: Params = Params()


class EventProject(BaseModel):
    id: int
    created_at: datetime


class Event(BaseModel):
    action: str
    project: EventProject

    @property
    def project_key(self) -> ProjectKey:
        return ProjectKey(self.project.id, int(self.project.created_at.timestamp()))


Message = TypeVar("Message", bound=BaseModel)


def parse(kind: type[Message], body: bytes) -> Message:
    try:
        return kind.model_validate(orjson.loads(body))
    except orjson.JSONDecodeError as error:
        raise MaskloopError(f"The request is not JSON ({error}).") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the request"
        raise MaskloopError(f"In {place}: {problem['msg']}.") from None
