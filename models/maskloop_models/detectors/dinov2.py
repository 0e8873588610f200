from maskloop_models.encoders.dinov2 import Dinov2

__all__ = ["Dinov2"]
CHANNELS, PATCHES = 384, 32
