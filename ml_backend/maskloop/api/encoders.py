"""The encoders that the settings name, with the cache of a workspace or else the user's."""

import threading
from functools import lru_cache
from pathlib import Path

from cachetools import LRUCache, cached
from platformdirs import user_cache_path

from maskloop.embeddings import EmbeddingStore, Encoders
from maskloop.settings import Settings
from maskloop.workspace import Workspace
from maskloop_core.progress import Progress, silent
from maskloop_models.sam2 import Sam2, load_sam2

_USER_CACHE_MB = 4000  # holds a round's tiles; nobody expects tens of gigabytes there


def load_encoders(settings: Settings, workspace: Workspace | None, progress: Progress = silent) -> Encoders:
    """Cheap after the first call."""
    sam2 = _sam2(settings.sam2, settings.device, progress)
    if workspace is None:
        disk_mb = min(settings.embedding_cache_mb, _USER_CACHE_MB)
        return Encoders(
            sam2, _store(user_cache_path("maskloop") / "embeddings", settings.memory_cache_mb, disk_mb)
        )
    store = _store(workspace.embeddings.absolute(), settings.memory_cache_mb, settings.embedding_cache_mb)
    return Encoders(sam2, store)


@cached(LRUCache(2), key=lambda name, device, progress: (name, device), condition=threading.Condition())
def _sam2(name: str, device: str, progress: Progress) -> Sam2:
    return load_sam2(name, device=device, progress=progress)


@lru_cache(maxsize=2)
def _store(folder: Path, memory_mb: int, disk_mb: int) -> EmbeddingStore:
    return EmbeddingStore(folder, memory_bytes=memory_mb * 10**6, disk_bytes=disk_mb * 10**6)
