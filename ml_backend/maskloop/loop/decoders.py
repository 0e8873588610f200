"""SAM2's mask decoder for one project: the stock one, until a tuned one has proved better."""

import logging
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from maskloop.records import Record
from maskloop_core.errors import MaskloopError
from maskloop_models.sam2 import Decoder, Sam2

logger = logging.getLogger(__name__)


class Tuning(Record):
    """The last attempt to tune the decoder. Clicks are means per held-out object."""

    number: int
    promoted: bool
    reason: str
    clicks: float
    clicks_before: float
    cpu_s: float
    serving: int | None  # the attempt whose decoder serves; None for the stock one
    seen: frozenset[str]  # the images that it learned from


def last_tuning(folder: Path) -> Tuning | None:
    try:
        return Tuning.load(folder / "decoders" / "tuning.json")
    except MaskloopError:
        return None


@dataclass(frozen=True, slots=True)
class _Loaded:
    number: int | None
    decoder: Decoder


class Decoders:
    def __init__(self, folder: Path, sam: Sam2) -> None:
        self._folder, self._sam = folder, sam
        self._loaded = _Loaded(None, sam.decoder)
        self._lock = threading.Lock()

    def serving(self) -> Decoder:
        """Cheap unless another one has been promoted since the last call."""
        tuning = last_tuning(self._folder)
        number = tuning.serving if tuning else None
        with self._lock:
            if number != self._loaded.number:
                self._loaded = _Loaded(number, self._load(number))
            return self._loaded.decoder

    def weights_folder(self, number: int) -> Path:
        return self._folder / "decoders" / f"decoder-{number:05d}"

    def publish(self, tuning: Tuning) -> None:
        """Record an attempt, and delete the weights of every decoder but the one that serves."""
        tuning.save(self._folder / "decoders" / "tuning.json")
        for weights in (self._folder / "decoders").glob("decoder-*"):
            if tuning.serving is None or weights != self.weights_folder(tuning.serving):
                shutil.rmtree(weights)

    def _load(self, number: int | None) -> Decoder:
        try:
            return (
                self._sam.decoder if number is None else self._sam.load_decoder(self.weights_folder(number))
            )
        except MaskloopError as error:
            logger.warning("%s The stock decoder serves meanwhile.", error)
            return self._sam.decoder
