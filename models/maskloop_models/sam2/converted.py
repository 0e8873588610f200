"""SAM2's networks as OpenVINO's graphs, which is how a CPU is used."""

from pathlib import Path

from platformdirs import user_cache_path

from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes import Graph
from maskloop_models.runtimes.openvino_graph import OpenVinoGraph
from maskloop_models.runtimes.openvino_setup import RELEASE, native_precision
from maskloop_models.sam2.child_process import make_in_child
from maskloop_models.sam2.manifest import DECODER_FILE, DECODER_TENSORS, ENCODER_FILE, INT8_ENCODER_FILE
from maskloop_models.weights import Weights, short_digest

_GRAPHS_VERSION = 3


class ConvertedNetworks:
    """Converts once for each user and set of weights, and checks again with each release of OpenVINO."""

    def __init__(self, weights: Weights, threads: int | None, progress: Progress) -> None:
        cache = user_cache_path("maskloop") / f"sam2-v{_GRAPHS_VERSION}-openvino-{RELEASE}"
        self.folder = _converted(cache / weights.digest, [weights.folder], progress)
        self.precision = native_precision()
        self._weights, self._threads = weights, threads

    def encoder(self, precision: str | None = None) -> Graph:
        return OpenVinoGraph(self.folder / ENCODER_FILE, precision or self.precision, self._threads)

    def int8_encoder(self) -> Graph | None:
        file = self.folder / INT8_ENCODER_FILE
        return OpenVinoGraph(file, self.precision, self._threads) if file.is_file() else None

    def decoder(self, tuned: Path | None = None) -> Graph:
        folder = tuned or self.folder
        if tuned and not (tuned / DECODER_FILE).is_file():  # PyTorch alone ran where it was tuned
            target = self.folder.with_name(f"{self.folder.name}-{short_digest(tuned / DECODER_TENSORS)}")
            folder = _converted(target, [self._weights.folder, tuned], silent)
        # 0.1.0 converted its tuned decoders for one prompt at a time.
        return OpenVinoGraph(folder / DECODER_FILE, self.precision, self._threads, any_batch=True)


def _converted(target: Path, sources: list[Path], progress: Progress) -> Path:
    if not target.is_dir():
        progress("Converting SAM2 for this CPU (first run only)", 0, 0)
        make_in_child("maskloop_models.sam2.conversion", target, sources)
    return target
