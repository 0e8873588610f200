"""Bringing a round of format version 1 up to date.

It kept both detectors in one file, and was validated with the stock decoder.
"""

import hashlib
import json
from pathlib import Path

import safetensors
import safetensors.numpy
from filelock import FileLock

from maskloop.embeddings.encoders import EncoderRecord
from maskloop.loop.config import CONFIG_FILE, DETECTOR_FILE, ModelConfig
from maskloop.loop.round import MODEL_FOLDER, ROUND_FILE, TRIAL_FILE, TRIAL_WEIGHTS_FILE, Round, Trial
from maskloop_core.files import write_atomically
from maskloop_models.encoders import SAM2
from maskloop_models.sam2 import DEFAULT_MODEL

_WEIGHTS_FILE = "weights.safetensors"


def upgrade_round(folder: Path, record: Round) -> None:
    """Safe to interrupt, and to run in several processes. Weights that are damaged give no model."""
    weights = folder / _WEIGHTS_FILE
    if not weights.exists():
        return
    with FileLock(folder.parent / "upgrading.lock"):
        checksum = json.loads((folder / ROUND_FILE).read_bytes()).get("weights_sha256")
        if weights.exists() and hashlib.sha256(weights.read_bytes()).hexdigest() == checksum:
            _unpack(weights, folder, record)
        weights.unlink(missing_ok=True)


def _unpack(weights: Path, folder: Path, record: Round) -> None:
    with safetensors.safe_open(weights, "numpy") as file:
        facts, tensors = json.loads(file.metadata()["facts"]), file.get_tensors()

    def detector(role: str) -> bytes:
        own = {name.partition("/")[2]: each for name, each in tensors.items() if name.startswith(f"{role}/")}
        return safetensors.numpy.save({name.replace("namer.", "classifier."): own[name] for name in own})

    write_atomically(folder / TRIAL_WEIGHTS_FILE, detector("trial"))
    Trial(classes=facts["labels"]["trial"], seen=facts["seen"]).save(folder / TRIAL_FILE)
    write_atomically(folder / MODEL_FOLDER / DETECTOR_FILE, final := detector("final"))
    ModelConfig(
        classes=record.classes,
        sam2=DEFAULT_MODEL,
        encoders={SAM2.name: EncoderRecord(weights=record.encoder.split("-")[1], key=record.encoder)},
        detector=record.detector,
        detector_classes=facts["labels"]["final"],
        detector_sha256=hashlib.sha256(final).hexdigest(),
        decoder="",
        tiling=facts["tiling"],
        threshold=record.threshold,
    ).save(folder / MODEL_FOLDER / CONFIG_FILE)
