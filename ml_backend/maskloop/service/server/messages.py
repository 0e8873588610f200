"""The parts of Label Studio's requests that the backend reads.

A click carries every region of its task, often a megabyte of coordinates. They are skipped, not parsed.
"""

from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from maskloop.studio.api import Json
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError

MAX_PREDICT_BYTES = 256_000_000  # every annotation and prediction of up to thousands of tasks
MAX_REQUEST_BYTES = 16_000_000
MAX_PROMPTS = 200
MAX_TASKS = 100_000


class BoxFields(Struct, omit_defaults=True):
    """What a region's value holds if the region is a box."""

    x: Any = None
    y: Any = None
    width: Any = None
    height: Any = None
    rotation: Any = None
    labels: Any = None
    rectanglelabels: Any = None


class DraftRegion(Struct):
    id: str | int = ""
    type: str = ""
    from_name: str = ""
    item_index: int | None = None
    value: BoxFields | None = None


class SavedDraft(Struct):
    updated_at: str = ""
    result: list[DraftRegion] | None = None

    @property
    def region_ids(self) -> frozenset[str]:
        return frozenset(str(region.id) for region in self.result or ())

    @property
    def boxes(self) -> list[Json]:
        boxes = [region for region in self.result or () if region.value and region.value.height is not None]
        return msgspec.to_builtins(boxes[-2 * MAX_PROMPTS :])


class Task(Struct):
    data: Json
    id: Annotated[int, Meta(ge=0)] = 0
    drafts: list[SavedDraft] = msgspec.field(default_factory=list)
    predictions: Raw = Raw(b"[]")

    def as_json(self, *, with_predictions: bool = False) -> Json:
        predictions = parse(list[Json], self.predictions) if with_predictions else []
        return {"id": self.id, "data": self.data, "predictions": predictions}


class Context(Struct):
    # A prompt comes as two results.
    result: Annotated[list[Json], Meta(max_length=2 * MAX_PROMPTS)] = msgspec.field(default_factory=list)


class Params(Struct, frozen=True):
    context: Context | None = None  # None asks for pre-labels


class Setup(Struct):
    project: str

    @property
    def project_key(self) -> ProjectKey:
        return ProjectKey.parse(self.project)


class Predict(Setup):
    tasks: Annotated[list[Task], Meta(min_length=1, max_length=MAX_TASKS)]
    label_config: str
    params: Params = Params()


class EventProject(Struct):
    id: int
    created_at: datetime


class Event(Struct):
    action: str
    project: EventProject

    @property
    def project_key(self) -> ProjectKey:
        return ProjectKey(self.project.id, int(self.project.created_at.timestamp()))


Message = TypeVar("Message")


def parse(kind: type[Message], body: bytes | Raw) -> Message:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise MaskloopError(f"The request is not one of Label Studio's: {error}.") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise MaskloopError(f"The request is not JSON ({error}).") from None
