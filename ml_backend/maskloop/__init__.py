"""Label a few images; it labels the rest.

    labelled = maskloop.read("ten-images.json")
    model = maskloop.fit(labelled)
    for instance in model.predict("frame.jpg"):
        print(instance.label, instance.score, instance.mask.area)

Each name is imported when it is first used, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskloop.api import find_similar, fit, load, read
    from maskloop.loop.model import Model
    from maskloop.loop.prediction import Prediction
    from maskloop_core.dataset import Dataset, Instance, Sample
    from maskloop_core.errors import MaskloopError
    from maskloop_core.geometry.mask import Mask

__all__ = [
    "Dataset",
    "Instance",
    "Mask",
    "MaskloopError",
    "Model",
    "Prediction",
    "Sample",
    "find_similar",
    "fit",
    "load",
    "read",
]

_MODULES = {
    "Dataset": "maskloop_core.dataset",
    "Instance": "maskloop_core.dataset",
    "Mask": "maskloop_core.geometry.mask",
    "MaskloopError": "maskloop_core.errors",
    "Model": "maskloop.loop.model",
    "Prediction": "maskloop.loop.prediction",
    "Sample": "maskloop_core.dataset",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'maskloop' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "maskloop.api")), name)


def __dir__() -> list[str]:
    return __all__
