"""The Python API, which the commands call too. Only here do settings and workspaces meet the loop."""

from maskloop.api.fitting import fit
from maskloop.api.loading import load
from maskloop.api.reading import read
from maskloop.api.similar import find_similar

__all__ = ["find_similar", "fit", "load", "read"]
