"""Prometheus metrics: this backend's requests, and the state of the workspace at the time of the scrape."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from maskloop.service.queues import JobQueue
from maskloop.service.status.report import read_status
from maskloop.workspace import Workspace


class Metrics(Collector):
    def __init__(self, workspace: Workspace, queue: JobQueue) -> None:
        self._workspace, self._queue = workspace, queue
        self._registry = registry = CollectorRegistry()
        self._seconds = Histogram("maskloop_predict_seconds", "Time to answer", ["kind"], registry=registry)
        self._failures = Counter("maskloop_predict_failures", "Failed answers", ["kind"], registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    @contextmanager
    def timing(self, kind: str) -> Iterator[None]:
        with self._seconds.labels(kind).time(), self._failures.labels(kind).count_exceptions():
            yield

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = read_status(self._workspace, self._queue)
        yield GaugeMetricFamily("maskloop_workers", "Living workers", status.workers)
        if status.queued_jobs is not None:
            yield GaugeMetricFamily("maskloop_queued_jobs", "Waiting jobs", status.queued_jobs)
        images = GaugeMetricFamily("maskloop_labelled_images", "Submitted images", labels=["project"])
        serving = GaugeMetricFamily("maskloop_serving_round", "The round that pre-labels", labels=["project"])
        failed = GaugeMetricFamily(
            "maskloop_last_error_seconds", "Unix time of the newest unsolved problem", labels=["project"]
        )
        for project in status.projects:
            images.add_metric([str(project.id)], project.labels.images if project.labels else 0)
            serving.add_metric([str(project.id)], project.serving or 0)
            failed.add_metric(
                [str(project.id)], project.problems[0].since.timestamp() if project.problems else 0
            )
        yield from (images, serving, failed)
