"""The training loop, the same for every model and for one process or several."""

import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from maskloop_core.dataset import Sample
from maskloop_core.errors import MaskloopError
from maskloop_models.runtimes.devices import fast_dtype
from maskloop_models.runtimes.pytorch import PyTorchRuntime
from maskloop_models.segmenters.predictor import Predictor
from maskloop_models.segmenters.run import SegmenterConfig
from maskloop_training.checkpoint import Checkpoint, Row
from maskloop_training.data.batches import Batch, Batches, Step, lay_out_steps, share_of
from maskloop_training.data.tiles import count_labels, typical_hw
from maskloop_training.devices import loading_workers, tiles_at_once
from maskloop_training.evaluation import compare, headline_scores
from maskloop_training.optimisers import follow_schedule, make_optimisers
from maskloop_training.recipe import Augmentation, Recipe

CHECKPOINT_EVERY_S = 30
VALIDATIONS = 10
_MAX_GRADIENT_NORM = 10.0
_SETTLING_TILES, _FINAL_SETTLING_TILES = 16, 128


@dataclass(frozen=True, slots=True)
class TrainingPlan:
    """Everything that a training process needs. The checkpoint holds its start, and later its result."""

    config: SegmenterConfig
    recipe: Recipe
    batches: Batches
    validation: tuple[Sample, ...]
    devices: tuple[torch.device, ...]
    checkpoint: Path


class Update(NamedTuple):
    step: int
    steps: int
    history: list[Row] | None  # given after some epochs, with their validation scores


class Trainer:
    """One process of a plan. Only the first validates, saves and reports."""

    def __init__(self, plan: TrainingPlan, rank: int = 0) -> None:
        self.plan, self.rank, self.device = plan, rank, plan.devices[rank]
        self.state = Checkpoint.load(plan.checkpoint)
        self.network = plan.config.build_network()
        self.network.load_state_dict(self.state.weights)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        counts = count_labels(plan.batches.tiles)
        self.objective = plan.batches.objective(
            self.network, [counts[label] for label in plan.config.classes]
        )
        self.fixed_norms = _pooled_norms(self.network) if plan.recipe.fixed_pooled_norms else []
        self.dtype = fast_dtype(self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype is torch.float16)
        self.optimisers = make_optimisers(self.network, plan.recipe, self.dtype)
        for optimiser, saved in zip(self.optimisers, self.state.optimisers, strict=False):
            optimiser.load_state_dict(saved)

    def run(self, report: Callable[[Update], None]) -> None:
        steps = list(lay_out_steps(self.plan.recipe, len(self.plan.batches.tiles)))
        remaining, saved_at = steps[self.state.step :], time.monotonic()
        batches = self._batches(remaining)
        for frozen, phase in groupby(remaining, key=lambda step: step.frozen_backbone):
            with self._learner(frozen) as learner:
                for step in phase:
                    self.state.losses.append(self._learn(learner, step, batches))
                    self.state.step += 1
                    if self.rank == 0:
                        history = self._close_epoch(step.epoch + 1) if step.ends_epoch else None
                        if self.state.step == len(steps) or time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
                            self._save()
                            saved_at = time.monotonic()
                        report(Update(self.state.step, len(steps), history))

    def _chunks(self, step: Step) -> list[range]:
        at_once = tiles_at_once(self.device, self.plan.batches.size_hw)
        return share_of(step.positions, self.rank, len(self.plan.devices), at_once)

    def _batches(self, steps: list[Step]) -> Iterator[Batch]:
        workers = loading_workers(self.device)
        yield from torch.utils.data.DataLoader(
            self.plan.batches,
            batch_size=None,
            sampler=[(step.epoch, chunk) for step in steps for chunk in self._chunks(step)],
            num_workers=workers,
            multiprocessing_context=_worker_context(self.plan.batches) if workers else None,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # leaves the dropout's random numbers alone
        )

    @contextmanager
    def _learner(self, frozen_backbone: bool) -> Iterator[nn.Module]:
        """DistributedDataParallel fixes which parameters learn, so each phase has its own."""
        if frozen_backbone:
            self.network.get_submodule("backbone").requires_grad_(False)
        yield DistributedDataParallel(self.network) if len(self.plan.devices) > 1 else self.network
        if frozen_backbone:
            self.network.get_submodule("backbone").requires_grad_(True)

    def _forward(self, module: nn.Module, images: Tensor) -> Any:
        batch = images.to(self.device, non_blocking=True).permute(0, 3, 1, 2) / 255
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not torch.float32):
            return module(batch)

    def _learn(self, learner: nn.Module, step: Step, batches: Iterator[Batch]) -> float:
        torch.manual_seed(hash((self.plan.batches.seed, self.state.step, self.rank)))
        follow_schedule(self.optimisers, self.plan.recipe, step.done)
        learner.train()
        for norm in self.fixed_norms:
            norm.eval()
        chunks = self._chunks(step)
        scale = len(step.positions) if self.objective.sums_over_batch else 1
        mean_loss = 0.0
        for _ in chunks:
            images, targets = next(batches)
            targets = {name: value.to(self.device, non_blocking=True) for name, value in targets.items()}
            loss = self.objective(self._forward(learner, images), targets) / len(chunks)
            self.scaler.scale(loss * scale).backward()
            mean_loss += loss.item()
        if not math.isfinite(mean_loss):
            raise MaskloopError(
                f"The training diverged in epoch {step.epoch + 1}; start again with the default recipe "
                "or another --seed."
            )
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        for optimiser in self.optimisers:
            self.scaler.step(optimiser)
        self.scaler.update()
        self.network.zero_grad()
        return mean_loss

    def _close_epoch(self, epoch: int) -> list[Row] | None:
        """Record the epoch, and return the history if it is time to show it."""
        state, epochs = self.state, self.plan.recipe.epochs
        state.history.append({"epoch": epoch, "loss": sum(state.losses) / len(state.losses)})
        state.losses.clear()
        if epoch < epochs and epoch % math.ceil(epochs / VALIDATIONS):
            return None
        self._settle_batch_norms(_FINAL_SETTLING_TILES if epoch == epochs else _SETTLING_TILES)
        if self.plan.validation:
            predictor = Predictor(self.plan.config, PyTorchRuntime(self.network))
            state.history[-1] |= headline_scores(
                self.plan.config, self.plan.validation, compare(predictor, self.plan.validation)
            )
        return state.history

    @torch.no_grad()
    def _settle_batch_norms(self, most_tiles: int) -> None:
        """Measure their statistics afresh, on plain tiles and without dropout, as prediction will meet them.

        Their running averages lag so far behind a short training that the network would find nothing.
        """
        self.network.eval()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d) and module not in self.fixed_norms:
                module.train().reset_running_stats()
                module.momentum = None  # a plain mean
        tiles = self.plan.batches.tiles
        plain = replace(self.plan.batches, size_hw=typical_hw(tiles), augmentation=Augmentation())
        count = min(most_tiles, max(2, len(tiles)))
        for chunk in share_of(range(count), 0, 1, min(16, tiles_at_once(self.device, plain.size_hw))):
            self._forward(self.network, plain[0, chunk][0])

    def _save(self) -> None:
        self.state.weights = self.network.state_dict()
        self.state.optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
        self.state.save(self.plan.checkpoint)


def _worker_context(batches: Batches) -> BaseContext:
    """Forking is unsafe once CUDA is in use, and spawned workers import PyTorch one after another."""
    if "forkserver" not in multiprocessing.get_all_start_methods():  # Windows
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, batches.objective.__module__])
    return context


def _pooled_norms(network: nn.Module) -> list[nn.Module]:
    """Find the BatchNorms that follow a global pooling, and so see one value for each image."""
    return [
        module
        for branch in network.modules()
        if isinstance(branch, nn.Sequential) and isinstance(next(iter(branch), None), nn.AdaptiveAvgPool2d)
        for module in branch.modules()
        if isinstance(module, nn.BatchNorm2d)
    ]
