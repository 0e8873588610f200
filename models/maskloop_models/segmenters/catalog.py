"""The segmenters by name, with each paper's baseline and ablations. Only building one imports torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from itertools import combinations
from typing import TYPE_CHECKING, Any

from maskloop_core.errors import MaskloopError

if TYPE_CHECKING:
    from torch import nn

FULL = "full"
BASELINE = "baseline"
RECOMMENDED = "improved-yolo11n-seg"  # it measures best; see docs/segmenters.md


@dataclass(frozen=True, slots=True)
class Architecture:
    package: str  # its subpackage, here and in maskloop_training
    semantic: bool  # gives a class per pixel, background first, instead of instances
    paper_imgsz: int
    variants: Mapping[str, Mapping[str, Any]]  # the keyword arguments of the package's `build`


def _yolo11_variants() -> dict[str, dict[str, bool]]:
    blocks = ("ghost", "fsas", "eca", "dysample")
    return {
        FULL if len(chosen) == len(blocks) else "+".join(chosen) or BASELINE: {b: b in chosen for b in blocks}
        for count in range(len(blocks) + 1)
        for chosen in combinations(blocks, count)
    }


ARCHITECTURES = {
    "alss-yolo-seg": Architecture(
        "alss_yolo_seg",
        semantic=False,
        paper_imgsz=640,
        variants={
            BASELINE: {"alss": False},
            "m1": {"msca_level": None, "reg_max": 16, "short_stem": True},
            "m2": {"msca_level": None, "reg_max": 16},
            "m3": {"msca_level": None},
            "m4": {"msca_activated": True},
            FULL: {},
            "m6": {"msca_level": 5, "prototypes": 36},
        },
    ),
    "improved-deeplabv3plus": Architecture(
        "deeplabv3plus",
        semantic=True,
        paper_imgsz=512,
        variants={
            BASELINE: {"shuffle_attention": False, "acon": False, "cam_widths": None},
            "sa": {"acon": False, "cam_widths": None},
            "sa+acon": {"cam_widths": None},
            FULL: {},
            "wide-cam": {"cam_widths": (12, 64, 76)},  # the reference MS-CAM's reduction of 4
        },
    ),
    "improved-yolo11n-seg": Architecture(
        "yolo11n_seg", semantic=False, paper_imgsz=640, variants=_yolo11_variants()
    ),
}


def find_architecture(name: str, variant: str = FULL) -> Architecture:
    if name not in ARCHITECTURES:
        raise MaskloopError(f"There is no model {name!r}; choose one of {', '.join(ARCHITECTURES)}.")
    architecture = ARCHITECTURES[name]
    if variant not in architecture.variants:
        raise MaskloopError(
            f"{name} has no variant {variant!r}; choose one of {', '.join(architecture.variants)}."
        )
    return architecture


def build(name: str, num_classes: int, variant: str = FULL) -> nn.Module:
    """Return a network with random weights. A semantic model's `num_classes` counts the background.

    Every network takes (N, 3, H, W) RGB in 0-1, with H and W multiples of 32.
    """
    architecture = find_architecture(name, variant)
    if num_classes < (fewest := 2 if architecture.semantic else 1):
        raise MaskloopError(f"{name} needs num_classes of at least {fewest}, not {num_classes}.")
    network = import_module(f"{__package__}.{architecture.package}.network")
    return network.build(num_classes, **architecture.variants[variant])
