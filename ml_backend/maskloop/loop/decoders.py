"""A project's best mask decoder: the stock one, until a tuned one has proved better.

It answers clicks at once. Pre-labels get it with the next round, which validates a model around it.
"""

import logging
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from maskloop.records import Record
from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes import Graph
from maskloop_models.sam2 import Decoder, Sam2

logger = logging.getLogger(__name__)

_graphs: WeakValueDictionary[tuple[str, str], Graph] = WeakValueDictionary()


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


def load_decoder(sam2: Sam2, folder: Path | None) -> Decoder:
    """Copies of one decoder share a graph, since OpenVINO keeps up to 200 MB of kernels for each."""
    if folder is None:
        return sam2.decoder
    decoder = sam2.load_decoder(folder)
    return replace(decoder, graph=_graphs.setdefault((sam2.device, decoder.digest), decoder.graph))


class Decoders:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: tuple[int, Decoder] | None = None
        self._lock = threading.Lock()

    def last_tuning(self) -> Tuning | None:
        try:
            return Tuning.load(self._folder / "tuning.json")
        except MaskloopError:
            return None

    def best(self, sam2: Sam2) -> Decoder:
        """Cheap unless another one has been promoted since the last call."""
        tuning = self.last_tuning()
        if tuning is None or tuning.serving is None:
            return sam2.decoder
        with self._lock:
            if self._loaded is None or self._loaded[0] != tuning.serving:
                self._loaded = tuning.serving, self._load(sam2, tuning.serving)
            return self._loaded[1]

    def weights_folder(self, number: int) -> Path:
        return self._folder / f"decoder-{number:05d}"

    def publish(self, tuning: Tuning) -> None:
        """Record an attempt, and delete the weights of every decoder but the best."""
        tuning.save(self._folder / "tuning.json")
        for weights in self._folder.glob("decoder-*"):
            if tuning.serving is None or weights != self.weights_folder(tuning.serving):
                shutil.rmtree(weights)

    def _load(self, sam2: Sam2, number: int) -> Decoder:
        try:
            return load_decoder(sam2, self.weights_folder(number))
        except MaskloopError as error:
            logger.warning("%s The stock decoder serves meanwhile.", error)
            return sam2.decoder
