"""Running a plan in one process, or in one for each device through torch.distributed."""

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
from maskloop_training.trainer import Trainer, TrainingPlan, Update

_PATIENCE = timedelta(hours=2)  # the others wait while the first process validates


def run_plan(plan: TrainingPlan, report: Callable[[Update], None]) -> None:
    if len(plan.devices) == 1:
        _train(plan, 0, report)
        return
    messages = multiprocessing.get_context("spawn").SimpleQueue()

    def relay() -> None:
        while not messages.empty():
            if isinstance(message := messages.get(), MaskloopError):
                raise message
            report(message)

    with tempfile.TemporaryDirectory() as folder:
        arguments = plan, Path(folder, "rendezvous").as_uri(), messages
        group = torch.multiprocessing.start_processes(_join, arguments, len(plan.devices), join=False)
        try:
            while not group.join(timeout=0.1):
                relay()
        finally:
            for process in group.processes:
                process.kill()
                process.join()
            relay()


def _join(rank: int, plan: TrainingPlan, rendezvous: str, messages: SimpleQueue) -> None:
    on_gpu = plan.devices[rank].type == "cuda"
    if on_gpu:
        torch.cuda.set_device(plan.devices[rank])
    torch.set_num_threads(max(1, torch.get_num_threads() // len(plan.devices)))
    backend = "nccl" if on_gpu and torch.distributed.is_nccl_available() else "gloo"
    torch.distributed.init_process_group(backend, rendezvous, _PATIENCE, len(plan.devices), rank)
    try:
        _train(plan, rank, messages.put)
    except MaskloopError as error:
        messages.put(error)
    torch.distributed.destroy_process_group()


def _train(plan: TrainingPlan, rank: int, report: Callable[[Update], None]) -> None:
    try:
        Trainer(plan, rank).run(report)
    except torch.OutOfMemoryError:
        raise MaskloopError("The GPU ran out of memory; lower --batch or --imgsz.") from None
