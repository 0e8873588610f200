"""SAM2.1: encode an image once, then turn any number of clicks and boxes into masks.

On a CPU, neither importing this package nor running converted weights imports PyTorch.
"""

from maskloop_models.encoders import Features
from maskloop_models.sam2.decoder import Decoder
from maskloop_models.sam2.encoder import Encoder
from maskloop_models.sam2.loading import DEFAULT_MODEL, Sam2, load_sam2
from maskloop_models.sam2.records import Example, Prompt, ScoredMask

__all__ = [
    "DEFAULT_MODEL",
    "Decoder",
    "Encoder",
    "Example",
    "Features",
    "Prompt",
    "Sam2",
    "ScoredMask",
    "load_sam2",
]
