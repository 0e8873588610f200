"""Training and running the network and the classifier as one detector."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from maskloop_core.progress import Progress
from maskloop_models.detectors.head.classifier import Classifier, pool
from maskloop_models.detectors.head.network import HeadNetwork
from maskloop_models.detectors.head.pasting import Embedded, pasted
from maskloop_models.detectors.head.proposals import propose
from maskloop_models.detectors.head.targets import Targets, loss
from maskloop_models.detectors.interface import (
    Detection,
    ReadFeatures,
    TileSample,
    labels_in,
    rate_factor,
    sample_order,
)
from maskloop_models.detectors.warping import Warp
from maskloop_models.encoders import Features
from maskloop_models.muon import Muon
from maskloop_models.runtimes.devices import autocast, cuda_or_cpu, fast_dtype
from maskloop_models.sam2.records import GRID

_FULL_STEPS = 1000
_STANDARDISING_TILES = 16
_PASTING_CHANCE, _PASTING_UNTIL = 0.5, 0.9  # the last steps see tiles as they are
_KEPT_SHARE = 0.3  # of the earlier weights: averaging steadies a detector that is trained a little at a time


class HeadDetector(nn.Module):
    """Only the network runs on a GPU. Its maps are small, and all that reads them is full of branches."""

    needs = ("coarse", "patches", "summary", "colours")
    stand_alone_share: Tensor

    def __init__(self, device: str = "cpu") -> None:
        super().__init__()
        self.labels: tuple[str, ...] = ()
        self.device = cuda_or_cpu(device)
        self.network = HeadNetwork().to(self.device).eval()
        self.classifier = Classifier(0)
        self.register_buffer("stand_alone_share", torch.zeros(()))

    def fit(
        self, samples: Sequence[TileSample], read: ReadFeatures, share: float, seed: int, progress: Progress
    ) -> None:
        earlier = [parameter.detach().clone() for parameter in self.network.parameters() if self.labels]
        if not earlier:
            self.network.standardise([read(sample.tile) for sample in samples[:_STANDARDISING_TILES]])
        targets = [Targets.of(sample) for sample in samples]
        with _half_the_threads():
            self._train(samples, targets, read, round(share * _FULL_STEPS), seed, progress)
        for new, old in zip(self.network.parameters(), earlier, strict=False):
            new.data.lerp_(old, _KEPT_SHARE)

        # The model's own labels would only confirm what it already believes about classes and touching.
        trusted = [index for index, sample in enumerate(samples) if sample.reviewed]
        if labels_in([samples[index] for index in trusted]) != labels_in(samples):
            trusted = list(range(len(samples)))
        self._fit_classifier([samples[i] for i in trusted], [targets[i] for i in trusted], read)
        alone = np.concatenate([targets[i].stand_alone() for i in trusted])
        self.stand_alone_share = torch.tensor(alone.sum() / max(alone.size, 1), dtype=torch.float32)

    @torch.no_grad()
    def detect(self, features: Features) -> list[Detection]:
        with autocast(self.device):
            maps = self.network(self.network.embed(features))
        proposals = propose(maps, float(self.stand_alone_share))
        if not proposals:
            return []
        class_ids = self.classifier(pool(features, torch.stack([each.support for each in proposals]))).argmax(
            dim=1
        )
        return [
            Detection(each.box_xyxy, self.labels[class_id], each.score, each.support.view(GRID, GRID).numpy())
            for each, class_id in zip(proposals, class_ids, strict=True)
        ]

    def tensors(self) -> dict[str, Tensor]:
        return self.state_dict()

    def restore(self, tensors: dict[str, Tensor], labels: Sequence[str]) -> None:
        self.labels, self.classifier = tuple(labels), Classifier(len(labels))
        self.load_state_dict(tensors)

    def _train(
        self,
        samples: Sequence[TileSample],
        targets: Sequence[Targets],
        read: ReadFeatures,
        steps: int,
        seed: int,
        progress: Progress,
    ) -> None:
        network, rng = self.network.train(), random.Random(seed)
        kernels = network.kernels()
        others = [parameter for parameter in network.parameters() if all(parameter is not k for k in kernels)]
        optimisers = [
            Muon(kernels, lr=9e-3, weight_decay=0.2, momentum=0.85, dtype=fast_dtype(self.device)),
            torch.optim.AdamW(others, lr=3e-3, weight_decay=0.05, betas=(0.9, 0.99), fused=True),
        ]
        last = None
        for step, index in zip(range(steps), sample_order(samples, rng), strict=False):
            progress("Training the detector", step, steps)
            warp = Warp.draw(rng)
            with autocast(self.device):
                cells = warp.cells(network.embed(read(samples[index].tile)))
                tile = shown = Embedded(cells, targets[index].warped(warp))
                if last and step < _PASTING_UNTIL * steps and rng.random() < _PASTING_CHANCE:
                    shown = pasted(tile, last, rng)
                maps, last = network(shown.cells), tile
            loss(maps, shown.targets, network.centres_xy).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 2, foreach=True)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_factor(step, steps)
                optimiser.step()
                optimiser.zero_grad()
        network.eval()

    def _fit_classifier(
        self, samples: Sequence[TileSample], targets: Sequence[Targets], read: ReadFeatures
    ) -> None:
        self.labels = labels_in(samples)
        pooled = [
            pool(read(sample.tile), each.coverage()) for sample, each in zip(samples, targets, strict=True)
        ]
        class_ids = [self.labels.index(instance.label) for sample in samples for instance in sample.instances]
        self.classifier = Classifier(len(self.labels))
        self.classifier.fit(torch.cat(pooled), torch.tensor(class_ids))


@contextmanager
def _half_the_threads() -> Iterator[None]:
    """A step's operations are so small that waking every thread costs more than it saves."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // 2))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
