"""The parts of Label Studio's requests that the backend reads.

A click carries every region of its task, often megabytes of coordinates. Only those on screen are parsed.
"""

from datetime import datetime
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from maskloop.studio.api import Json
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError

MAX_PREDICT_BYTES = 256_000_000  # every annotation and prediction of up to thousands of tasks
MAX_REQUEST_BYTES = 16_000_000
MAX_PROMPTS = 200
MAX_RESULTS = 50_000
MAX_TASKS = 100_000


class Saved(Struct):
    """A draft, an annotation or a prediction."""

    id: int = 0
    updated_at: str = ""
    was_cancelled: bool = False
    result: Raw = Raw(b"[]")

    @property
    def results(self) -> list[Json]:
        return parse(list[Json], self.result) if bytes(self.result) != b"null" else []


class Task(Struct):
    data: Json
    id: Annotated[int, Meta(ge=0)] = 0
    drafts: list[Saved] = msgspec.field(default_factory=list)
    annotations: list[Saved] = msgspec.field(default_factory=list)
    predictions: Raw = Raw(b"[]")

    def on_screen(self) -> Saved:
        """Return what the labeller most likely has open, as it was a few seconds ago."""
        submitted = [each for each in self.annotations if not each.was_cancelled]
        candidates = self.drafts or submitted or parse(list[Saved], self.predictions)
        return max(candidates, key=lambda each: (each.updated_at, each.id), default=Saved())

    def as_json(self, *, with_predictions: bool = False) -> Json:
        predictions = parse(list[Json], self.predictions) if with_predictions else []
        return {"id": self.id, "data": self.data, "predictions": predictions}


class Memo(Struct):
    """The prompt behind the last edit, in pixels. The add-on only hands it back."""

    box_xyxy: tuple[float, float, float, float] | None
    points_xy: tuple[tuple[float, float], ...]
    positive: tuple[bool, ...]


class Gesture(Struct):
    """A question of the editor add-on."""

    name: str
    points: list[tuple[float, float]] = msgspec.field(default_factory=list)  # in percent
    label: str | None = None
    new_id: str = "sam"
    regions: Annotated[list[Json], Meta(max_length=MAX_RESULTS)] = msgspec.field(default_factory=list)
    locked: frozenset[str] = frozenset()
    selected: str | None = None
    latest: str | None = None
    memo: Memo | None = None
    item_index: int | None = None
    reading: Annotated[int, Meta(ge=0)] = 0
    # Of F: the regions that the user has deleted, the tile to search now, and whether to stop after it.
    deleted: Annotated[list[Json], Meta(max_length=MAX_RESULTS)] = msgspec.field(default_factory=list)
    tile: Annotated[int, Meta(ge=0)] = 0
    is_last: bool = False


class Interaction(Struct):
    """Either the add-on's gesture, or the prompts of Label Studio's own smart tools."""

    gesture: Gesture | None = None
    # A prompt comes as two results.
    result: Annotated[list[Json], Meta(max_length=2 * MAX_PROMPTS)] = msgspec.field(default_factory=list)


class Params(Struct, frozen=True):
    context: Interaction | None = None  # None asks for pre-labels


class Setup(Struct):
    project: str

    @property
    def project_key(self) -> ProjectKey:
        return ProjectKey.parse(self.project)


class Predict(Setup):
    tasks: Annotated[list[Task], Meta(min_length=1, max_length=MAX_TASKS)]
    label_config: str
    params: Params = Params()


class ExportBatch(Struct):
    """Tasks on their way from Label Studio's Export button to its converter."""

    tasks: list[Json]
    label_config: str
    as_boxes: bool = False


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
