"""What the backend, the workers and the commands work with. Each part is made when it is first needed."""

from __future__ import annotations

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from maskloop.embeddings import EmbeddingStore
from maskloop.loop.decoders import Decoders
from maskloop.service.jobs.job import JobQueue
from maskloop.service.jobs.local_queue import LocalQueue
from maskloop.settings import Settings
from maskloop.studio.access import StudioAccess
from maskloop.workspace import ProjectKey, Workspace
from maskloop_core.progress import Progress, silent
from maskloop_models.sam2 import Decoder, Sam2, load_sam2

if TYPE_CHECKING:
    from maskloop.loop.engine import Loop


class Resources:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workspace = Workspace(settings.workspace)
        self._encoders = self.workspace.state / "encoders"
        self._sam: Sam2 | None = None
        self._sam_lock = threading.Lock()
        self._loops: dict[ProjectKey, Loop] = {}
        self._decoders: dict[ProjectKey, Decoders] = {}

    @cached_property
    def access(self) -> StudioAccess:
        return StudioAccess(self.settings)

    @cached_property
    def store(self) -> EmbeddingStore:
        return EmbeddingStore(
            self.workspace.embeddings,
            memory_bytes=self.settings.memory_cache_mb * 10**6,
            disk_bytes=self.settings.embedding_cache_mb * 10**6,
        )

    @cached_property
    def queue(self) -> JobQueue:
        if self.settings.redis_url is None:
            return LocalQueue(self.workspace.state / "queue")
        from maskloop.service.jobs.redis_queue import RedisQueue

        return RedisQueue(self.settings.redis_url.get_secret_value())

    def sam(self, progress: Progress = silent) -> Sam2:
        with self._sam_lock:
            if self._sam is None:
                self._sam = load_sam2(self.settings.sam2, device=self.settings.device, progress=progress)
            # Following the folder makes every process change to a calibrated encoder together.
            if (sam := self._sam.calibrated(self._encoders / self._sam.weights.digest)) is not self._sam:
                self._sam, self._loops = sam, {}
            return self._sam

    def encoder_folder(self) -> Path:
        return self._encoders / self.sam().weights.digest

    def loop(self, project: ProjectKey) -> Loop:
        from maskloop.loop.engine import Loop

        sam = self.sam()
        if project not in self._loops:
            folder = self.workspace.project(project).rounds
            self._loops.setdefault(project, Loop(folder, sam, self.store, detector=self.settings.detector))
        return self._loops[project]

    def decoder(self, project: ProjectKey) -> Decoder:
        """Return the project's decoder for clicks. Unlike its loop, this needs no PyTorch."""
        if project not in self._decoders:
            self._decoders.setdefault(project, Decoders(self.workspace.project(project).rounds, self.sam()))
        return self._decoders[project].serving()
