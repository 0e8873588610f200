"""Showing a model a large image tile by tile, at the scale at which it learned."""

from maskloop_core.tiling.grid import cut_instances, grid
from maskloop_core.tiling.merge import merge_tiles, predict_tiled
from maskloop_core.tiling.scale import Tiling

__all__ = ["Tiling", "cut_instances", "grid", "merge_tiles", "predict_tiled"]
