"""Gathering things that are tied to each other, directly or through others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def connected_groups(items: Sequence[Item], ties: Sequence[Sequence[int]]) -> list[list[Item]]:
    """`ties` are pairs of positions in `items`. Groups, and the items in each, keep their order."""
    if not len(ties):
        return [[item] for item in items]
    from scipy.sparse import coo_array, csgraph  # takes longer to import than one small image to predict

    graph = coo_array((np.ones(len(ties), bool), tuple(np.transpose(ties))), shape=(len(items),) * 2)
    groups = defaultdict(list)
    for item, component in zip(items, csgraph.connected_components(graph, directed=False)[1], strict=True):
        groups[component].append(item)
    return list(groups.values())
