"""A project's rounds, and the model that serves. A round is a numbered folder that appears whole."""

from __future__ import annotations

import logging
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from maskloop.embeddings import Encoders
from maskloop.loop.config import CONFIG_FILE, DETECTOR_FILE, ModelConfig
from maskloop.loop.decoders import Decoders
from maskloop.loop.migration import upgrade_round
from maskloop.loop.round import MODEL_FOLDER, ROUND_FILE, TRIAL_FILE, TRIAL_WEIGHTS_FILE, Round, Trial
from maskloop_core.errors import MaskloopError
from maskloop_core.files import staged

if TYPE_CHECKING:
    from maskloop.loop.loop_model import LoopModel

logger = logging.getLogger(__name__)

_KEPT_MODELS = 2  # the one that serves, and one to fall back on


class Registry:
    """All state is in `folder`, so any number of processes may serve from it while one trains."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.decoders = Decoders(folder / "decoders")
        self._loaded: tuple[Round, LoopModel] | None = None
        self._loading = threading.Lock()
        self._training_lock = FileLock(folder / "training.lock")

    def rounds(self, newest: int = 50) -> list[Round]:
        """Return the newest rounds, oldest first."""
        return list(islice(self._newest_first(), newest))[::-1]

    def serving_round(self) -> Round | None:
        return next(self._with_models(), None)

    def serving(self, encoders: Encoders) -> tuple[Round, LoopModel] | None:
        """Return None before the first round, and if the serving model learned from another SAM2."""
        from maskloop.loop.loop_model import DamagedModelError, LoopModel

        with self._loading:
            for record in self._with_models():
                if encoders.sam2.weights.digest not in record.encoder:
                    break
                try:
                    if self._loaded is None or self._loaded[0] != record:
                        self._loaded = record, LoopModel.load(self.model_folder(record), encoders)
                    return self._loaded
                except DamagedModelError:
                    logger.warning("Round %d is damaged; the round before it serves.", record.number)
                    self._drop_model(record)  # so that every reader agrees
            return None

    def serving_model(self, encoders: Encoders) -> LoopModel | None:
        serving = self.serving(encoders) if self.serving_round() else None
        return serving[1] if serving else None

    def trial(self, record: Round) -> Trial | None:
        try:
            return Trial.load(self.round_folder(record.number) / TRIAL_FILE)
        except MaskloopError:
            return None

    def seen(self) -> frozenset[str]:
        """Name the images that the detector or the decoder has learned from, and that so cannot validate."""
        record = self.serving_round()
        learners = self.trial(record) if record else None, self.decoders.last_tuning()
        return frozenset().union(*(each.seen for each in learners if each))

    def round_folder(self, number: int) -> Path:
        return self.folder / f"round-{number:05d}"

    def model_folder(self, record: Round) -> Path:
        return self.round_folder(record.number) / MODEL_FOLDER

    def next_number(self) -> int:
        return max(self._numbers(), default=0) + 1

    def training_lock(self) -> FileLock:
        """Held by one thread of one process at a time, which may take it again."""
        return self._training_lock

    @contextmanager
    def publishing(self, record: Round) -> Iterator[Path]:
        """Yield a folder for what a round leaves, and then make the round appear in one step."""
        with staged(self.round_folder(record.number)) as aside:
            record.save(aside / ROUND_FILE)
            yield aside
        for old in list(self._with_models())[_KEPT_MODELS:] if record.promoted else ():
            self._drop_model(old)

    def rename_classes(self, names: Mapping[str, str]) -> None:
        """Make the kept models say each new name for its old one. Their weights know only positions."""

        def renamed(classes: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in classes)

        for record in list(self._with_models()) if names else ():
            folder, config_file = self.round_folder(record.number), self.model_folder(record) / CONFIG_FILE
            config = ModelConfig.load(config_file)
            if config is None or names.keys().isdisjoint([*config.classes, *record.classes]):
                continue
            if trial := self.trial(record):
                trial.model_copy(update={"classes": renamed(trial.classes)}).save(folder / TRIAL_FILE)
            classes = tuple(dict.fromkeys(renamed(config.classes)))
            update = {"classes": classes, "detector_classes": renamed(config.detector_classes)}
            config.model_copy(update=update).save(config_file)
            # Last, since a changed record is what makes other processes load the model again.
            record.model_copy(update={"classes": renamed(record.classes)}).save(folder / ROUND_FILE)

    def start_afresh(self) -> Path | None:
        """Let nothing learned so far serve or be built on, and return where the last model is kept."""
        shutil.rmtree(self.folder / "decoders", ignore_errors=True)
        records, kept = list(self._with_models()), None
        for record in reversed(records):
            if record is records[0]:
                kept = self.model_folder(record).rename(self.round_folder(record.number) / "retired-model")
            self._drop_model(record)
        return kept

    def _drop_model(self, record: Round) -> None:
        shutil.rmtree(self.model_folder(record), ignore_errors=True)
        (self.round_folder(record.number) / TRIAL_WEIGHTS_FILE).unlink(missing_ok=True)

    def _with_models(self) -> Iterator[Round]:
        for record in self._newest_first():
            if record.version == 1:
                upgrade_round(self.round_folder(record.number), record)
            if all((self.model_folder(record) / name).is_file() for name in (CONFIG_FILE, DETECTOR_FILE)):
                yield record

    def _newest_first(self) -> Iterator[Round]:
        for number in self._numbers():
            try:
                if record := Round.load(self.round_folder(number) / ROUND_FILE):
                    yield record
            except MaskloopError:
                continue  # a damaged round counts as one that never finished

    def _numbers(self) -> list[int]:
        """List every round's number, readable or not, newest first."""
        suffixes = (path.name.removeprefix("round-") for path in self.folder.glob("round-*"))
        return sorted((int(suffix) for suffix in suffixes if suffix.isdecimal()), reverse=True)
