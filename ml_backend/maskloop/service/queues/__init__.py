"""Where jobs wait: in a folder of the workspace, or in Redis for workers on several machines."""

from maskloop.service.queues.interface import JobQueue
from maskloop.service.queues.local import LocalQueue
from maskloop.settings import Settings
from maskloop.workspace import Workspace

__all__ = ["JobQueue", "open_queue"]


def open_queue(settings: Settings) -> JobQueue:
    if settings.redis_url is None:
        return LocalQueue(Workspace(settings.workspace).state / "queue")
    from maskloop.service.queues.redis import RedisQueue

    return RedisQueue(settings.redis_url.get_secret_value())
