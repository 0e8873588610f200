"""Publishing a round's detectors, reading them back, and pruning old ones."""

import hashlib
import json
import logging
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save

from maskloop.loop import history
from maskloop.loop.history import RECORD_FILE, WEIGHTS_FILE, Round
from maskloop_core.files import staged
from maskloop_core.tiling import Tiling
from maskloop_models.detectors.catalog import build_detector
from maskloop_models.detectors.interface import Detector

logger = logging.getLogger(__name__)

_KEPT_WEIGHTS = 2  # the serving round's, and one to fall back on


@dataclass(frozen=True, slots=True)
class Checkpoint:
    final: Detector  # learned from every image, and serves
    trial: Detector  # the same before it met the held-out images, so these can still judge it
    seen: frozenset[str]  # the images that `trial` learned from, in this round or an earlier one
    tiling: Tiling
    threshold: float


def publish(folder: Path, record: Round, checkpoint: Checkpoint) -> Round:
    """Write a round in one step. Only a promoted one keeps its weights."""
    with staged(history.round_folder(folder, record.number)) as aside:
        aside.mkdir()
        if record.promoted:
            weights = _serialised(checkpoint)
            (aside / WEIGHTS_FILE).write_bytes(weights)
            record = record.model_copy(
                update={"weights_bytes": len(weights), "weights_sha256": hashlib.sha256(weights).hexdigest()}
            )
        record.save(aside / RECORD_FILE)
    for old in islice(history.servable_rounds(folder), _KEPT_WEIGHTS, None):
        (history.round_folder(folder, old.number) / WEIGHTS_FILE).unlink(missing_ok=True)
    return record


def load(folder: Path, record: Round) -> Checkpoint | None:
    """Return None if the weights are gone or damaged. Damaged ones are removed, so every reader agrees."""
    path = history.round_folder(folder, record.number) / WEIGHTS_FILE
    try:
        if hashlib.sha256(path.read_bytes()).hexdigest() != record.weights_sha256:
            logger.warning("The weights of round %d are damaged; the round before it serves.", record.number)
            path.unlink()
            return None
        with safe_open(path, "pt") as file:
            facts, tensors = json.loads(file.metadata()["facts"]), file.get_tensors()
    except FileNotFoundError:
        return None

    def detector(role: str) -> Detector:
        restored = build_detector(record.detector)
        own = {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{role}/")}
        restored.restore(own, facts["labels"][role])
        return restored

    return Checkpoint(
        detector("final"),
        detector("trial"),
        frozenset(facts["seen"]),
        Tiling.from_json(facts["tiling"]),
        record.threshold,
    )


def _serialised(checkpoint: Checkpoint) -> bytes:
    roles = {"final": checkpoint.final, "trial": checkpoint.trial}
    tensors = {
        f"{role}/{name}": tensor.cpu().contiguous().clone()
        for role, detector in roles.items()
        for name, tensor in detector.tensors().items()
    }
    facts = {
        "labels": {role: detector.labels for role, detector in roles.items()},
        "seen": sorted(checkpoint.seen),
        "tiling": checkpoint.tiling.to_json(),
    }
    return save(tensors, {"facts": json.dumps(facts)})
