"""Label Studio's ML backend protocol, whichever web framework carries it."""

import time
from pathlib import Path

import numpy as np

from maskloop.api.encoders import load_encoders
from maskloop.inference import interactive
from maskloop.inference.gestures import Segment
from maskloop.service.context import Context
from maskloop.service.job import Job, JobKind
from maskloop.service.prelabelling import NO_MODEL_VERSION, model_version, prelabel
from maskloop.service.priority import threads_behind_clicks
from maskloop.service.server.clicks import Clicks
from maskloop.service.server.gestures import addon_setup, answer_gesture
from maskloop.service.server.hints import Hints
from maskloop.service.server.messages import Interaction, Predict, Task
from maskloop.service.server.similar import Searches
from maskloop.service.status.notes import SERVICE_TOPIC, explain_failure, note_unreadable
from maskloop.studio.api import Json
from maskloop.studio.images import image_urls
from maskloop.workspace import ProjectKey
from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import read_size_hw
from maskloop_core.label_studio.config import LabelConfig, parse_config
from maskloop_core.progress import Progress
from maskloop_models.sam2 import Prompt

# Label Studio stores a batch's answers slowly, and locks its database meanwhile. The rest go to the workers.
_TASKS_ANSWERED_AT_ONCE = 8
_BATCH_BUDGET_S = 20


class Backend:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._clicks, self._searches = Clicks(), Searches()
        self._behind_clicks = threads_behind_clicks()
        self.hints = Hints(context.queue, context.workspace)

    def warm_up(self, progress: Progress) -> None:
        """Load SAM2 and run it once, so that the first click pays for neither."""
        sam = load_encoders(self.context.settings, self.context.workspace, progress).sam2
        features = sam.encoder.encode(np.zeros((64, 64, 3), np.uint8))
        sam.decoder.decode(features, (64, 64), [Prompt(box_xyxy=(8, 8, 32, 32))])

    def setup(self, project: ProjectKey) -> str:
        """Take the project on, and return the version of its pre-labels."""
        self._adopt(project)
        return model_version(self.context.project(project))

    def fit(self, project: ProjectKey, *, now: bool = False) -> None:
        """Schedule a sync of a project that uses this backend. With `now`, a round awaits no full batch."""
        folder = self.context.workspace.project(project)
        if folder.path.is_dir():
            if now:
                folder.round_requested.touch()
            self.hints.add(Job(kind=JobKind.SYNC, project=project))

    def predict(self, request: Predict) -> list[Json | list[Json]]:
        """Return an entry for each task. An empty list makes Label Studio store nothing, and ask again."""
        project, context = request.project_key, request.params.context
        folder, doing = self.context.workspace.project(project), "A click" if context else "Pre-labelling"
        try:
            self._adopt(project)
            config = parse_config(request.label_config)
            config.require_output()
            if context is None:
                answers = self._behind_clicks.submit(self._prelabel, project, request.tasks, config).result()
            else:
                answers = [self._click(project, request.tasks[0], config, context)]
        except Exception as error:
            if isinstance(error, UnreadableImageError):
                note_unreadable(folder, request.tasks[0].id, error)
            else:
                folder.problems.report(doing, [explain_failure(doing, error)])
            if context and context.gesture and isinstance(error, MaskloopError):
                return [{"error": str(error)}]  # Label Studio passes on no failure's text
            raise
        folder.problems.clear(doing)
        return answers

    def _adopt(self, project: ProjectKey) -> None:
        folder = self.context.workspace.project(project)
        if folder.path.is_dir() and not folder.gone.exists():
            return
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.gone.unlink(missing_ok=True)
        except OSError as error:  # clicks need no disk, so they go on
            message = explain_failure(f"Taking on project {project.id}", error)
            self.context.workspace.problems.report(SERVICE_TOPIC, [message])
        self.hints.add(Job(kind=JobKind.SYNC, project=project))

    def _click(self, project: ProjectKey, task: Task, config: LabelConfig, asked: Interaction) -> Json:
        gesture, prompts = asked.gesture, asked.result
        answer: Json = {"result": [], "model_version": model_version(self.context.project(project))}
        if gesture and gesture.name == "setup":
            self._searches.warm_up(self.context.project(project))
            return answer | {"setup": addon_setup(config)}
        if gesture and gesture.name == "prelabel":  # the task is open, and lacks this version's
            if (version := answer["model_version"]) != NO_MODEL_VERSION:
                self.hints.add(
                    Job(kind=JobKind.PREPARE, project=project, task_ids=(task.id,), version=version)
                )
            return answer
        if not (gesture or prompts):
            return answer
        urls = image_urls(task.as_json(), config.image.data_key)
        asked_index = gesture.item_index if gesture else prompts[-1].get("item_index")
        item_index = None if None in urls else asked_index or 0
        if not isinstance(item_index, int | None) or item_index not in urls:
            raise MaskloopError(
                f"Task {task.id} has {len(urls)} images, so none has the index {item_index!r}."
            )
        path = self.context.access.images.fetch(urls[item_index], project, task.id)
        size_hw = read_size_hw(path)
        if gesture and gesture.name == "similar":
            search = self.context.project(project), gesture, config, path, size_hw
            return self._behind_clicks.submit(self._searches.answer, *search).result()
        segment = self._segmenter(project, path, size_hw)
        if gesture:
            return answer_gesture(gesture, config, size_hw, segment)
        key = project, task.id, path
        results = self._clicks.answer(key, prompts, task.on_screen(), config, size_hw, item_index, segment)
        return answer | {"result": results}

    def _segmenter(self, project: ProjectKey, path: Path, size_hw: tuple[int, int]) -> Segment:
        def segment(prompt: Prompt) -> Mask:
            models = self.context.project(project)
            encoders, close_ups = models.encoders(), models.has_close_ups
            encoder, decoder = encoders.sam2.encoder, models.registry.decoders.best(encoders.sam2)
            (found,) = interactive.segment(
                encoders.store, encoder, decoder, path, size_hw, [prompt], close_ups=close_ups
            )
            return found.mask

        return segment

    def _prelabel(
        self, project: ProjectKey, tasks: list[Task], config: LabelConfig
    ) -> list[Json | list[Json]]:
        folder = self.context.workspace.project(project)
        deadline = time.monotonic() + _BATCH_BUDGET_S
        answers: list[Json | list[Json]] = []
        for task in tasks:
            prediction = None
            if len(answers) < _TASKS_ANSWERED_AT_ONCE and time.monotonic() < deadline:
                try:
                    prediction = prelabel(
                        self.context.project(project), task.as_json(with_predictions=True), config
                    )
                except UnreadableImageError as error:
                    if len(tasks) == 1:
                        raise
                    note_unreadable(folder, task.id, error)
            answers.append(prediction or [])
        if len(tasks) > 1:
            folder.requested.mkdir(exist_ok=True)
            for task, answer in zip(tasks, answers, strict=True):
                if not answer:
                    (folder.requested / str(task.id)).touch()
            self.hints.add(Job(kind=JobKind.SYNC, project=project))
        elif not answers[0]:  # somebody has just opened this task, and is about to click
            self.hints.add(Job(kind=JobKind.PREPARE, project=project, task_ids=(tasks[0].id,)))
        return answers
