"""One project's loop, behind Label Studio and `maskloop autolabel` alike."""

import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from maskloop.embeddings import EmbeddingStore
from maskloop.loop import checkpoints, decoder_tuning, history, ranking
from maskloop.loop.checkpoints import Checkpoint
from maskloop.loop.decoders import Decoders, Tuning
from maskloop.loop.history import Effort, Round
from maskloop.loop.labeller import Labeller
from maskloop.loop.rounds import Trainer
from maskloop.loop.scenes import Encoders
from maskloop_core.dataset import Dataset
from maskloop_core.progress import Progress, silent
from maskloop_models.detectors.catalog import DEFAULT
from maskloop_models.sam2 import Decoder, Sam2

__all__ = ["Effort", "Loop"]


class Loop:
    """All state is in `folder`, so any number of processes may serve from it while one trains."""

    def __init__(
        self, folder: Path, sam: Sam2, store: EmbeddingStore, *, detector: str = DEFAULT, seed: int = 0
    ) -> None:
        self.folder = folder
        self._detector, self._seed = detector, seed
        self._encoders = Encoders(sam, store)
        self._decoders = Decoders(folder, sam)
        self._loaded: tuple[Labeller, Checkpoint] | None = None
        self._loading = threading.Lock()

    def warm_up(self, progress: Progress = silent) -> None:
        """Fetch and convert the second encoder now, so that the first round need not."""
        self._encoders.dinov2(progress)

    def train_round(
        self, labelled: Dataset, progress: Progress = silent, effort: Effort = Effort.QUICK
    ) -> Round:
        """Train a detector and publish it. It serves only if it is no worse than the one that does."""
        with self._training_lock():
            started_s = time.process_time()
            number = max(history.round_numbers(self.folder), default=0) + 1
            loaded = self._load_serving()
            rival = loaded[1] if loaded and loaded[0].round.detector == self._detector else None
            trainer = Trainer(self._encoders, self._detector, effort, self._seed * 100_003 + number, progress)
            outcome = trainer.run(labelled, rival)
            record = Round(
                number=number,
                promoted=outcome.promoted,
                reason=outcome.reason,
                score=outcome.verdict.f1 if outcome.verdict else None,
                threshold=outcome.checkpoint.threshold,
                images=len(labelled.samples),
                held_out=outcome.held_out,
                classes=outcome.checkpoint.final.labels,
                close_ups=outcome.checkpoint.tiling.close_ups,
                detector=self._detector,
                encoder=self._encoders.sam.encoder.key,
                effort=effort,
                cpu_s=round(time.process_time() - started_s, 1),
                finished=datetime.now(UTC),
            )
            return checkpoints.publish(self.folder, record, outcome.checkpoint)

    def serving(self) -> Labeller | None:
        """Return None before the first round, and if the serving round learned from another encoder."""
        loaded = self._load_serving()
        return loaded[0] if loaded else None

    def rank(
        self, paths: Sequence[Path], labelled: Sequence[Path], count: int, progress: Progress = silent
    ) -> list[Path]:
        """Return the `count` images among `paths` that are most worth labelling next, best first."""
        return ranking.rank(paths, labelled, count, self._encoders, self.serving(), progress)

    def tune_decoder(self, labelled: Dataset, progress: Progress = silent) -> Tuning | None:
        """Return None if too few images have masks that a person drew."""
        with self._training_lock():
            return decoder_tuning.tune(
                self.folder, labelled, self._decoders, self._encoders, self._seed, progress
            )

    def decoder(self) -> Decoder:
        return self._decoders.serving()

    def _training_lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "training.lock")

    def _load_serving(self) -> tuple[Labeller, Checkpoint] | None:
        with self._loading:
            for record in history.servable_rounds(self.folder):
                if record.encoder != self._encoders.sam.encoder.key:
                    break
                if self._loaded and self._loaded[0].round == record:
                    return self._loaded
                if checkpoint := checkpoints.load(self.folder, record):
                    labeller = Labeller(
                        record, checkpoint.final, checkpoint.tiling, self._encoders, self.decoder
                    )
                    self._loaded = labeller, checkpoint
                    return self._loaded
            return None
