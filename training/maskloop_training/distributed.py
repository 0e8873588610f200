"""Running a job in one process, or in one for each device through torch.distributed."""

import multiprocessing
import tempfile
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
import torch.distributed
import torch.multiprocessing

from maskloop_core.errors import MaskloopError
from maskloop_training.trainer import Job, Trainer, Update

_PATIENCE = timedelta(hours=2)  # the others wait while the first process validates


def run_job(job: Job, report: Callable[[Update], None]) -> None:
    if len(job.devices) == 1:
        _train(job, 0, report)
        return
    messages = multiprocessing.get_context("spawn").SimpleQueue()

    def relay() -> None:
        while not messages.empty():
            if isinstance(message := messages.get(), MaskloopError):
                raise message
            report(message)

    with tempfile.TemporaryDirectory() as folder:
        arguments = job, Path(folder, "rendezvous").as_uri(), messages
        group = torch.multiprocessing.start_processes(_join, arguments, len(job.devices), join=False)
        try:
            while not group.join(timeout=0.1):
                relay()
        finally:
            for process in group.processes:
                process.kill()
                process.join()
            relay()


def _join(rank: int, job: Job, rendezvous: str, messages: SimpleQueue) -> None:
    on_gpu = job.devices[rank].type == "cuda"
    if on_gpu:
        torch.cuda.set_device(job.devices[rank])
    torch.set_num_threads(max(1, torch.get_num_threads() // len(job.devices)))
    backend = "nccl" if on_gpu and torch.distributed.is_nccl_available() else "gloo"
    torch.distributed.init_process_group(backend, rendezvous, _PATIENCE, len(job.devices), rank)
    try:
        _train(job, rank, messages.put)
    except MaskloopError as error:
        messages.put(error)
    torch.distributed.destroy_process_group()


def _train(job: Job, rank: int, report: Callable[[Update], None]) -> None:
    try:
        Trainer(job, rank).run(report)
    except torch.OutOfMemoryError:
        raise MaskloopError("The GPU ran out of memory; lower --batch or --imgsz.") from None
