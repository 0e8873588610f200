"""Training and running the network and the namer as one detector."""

import copy
import random
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from maskloop_core.progress import Progress
from maskloop_models.detectors.head.naming import Namer, describe
from maskloop_models.detectors.head.network import HeadNetwork
from maskloop_models.detectors.head.proposals import propose
from maskloop_models.detectors.head.targets import Targets, loss
from maskloop_models.detectors.interface import Detection, Lesson, Scene, labels_in, lesson_order, rate_factor
from maskloop_models.detectors.warping import Warp
from maskloop_models.openvino_setup import native_precision
from maskloop_models.sam2.records import GRID
from maskloop_models.sam2.torch_runtime import autocast

_FULL_STEPS = 1000
_STANDARDISING_SCENES = 16
_KEPT_SHARE = 0.4  # of the earlier weights: averaging steadies a detector that is trained a little at a time


class HeadDetector(nn.Module):
    stand_alone_share: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.labels: tuple[str, ...] = ()
        self.network = HeadNetwork().eval()
        self.namer = Namer(0)
        self.register_buffer("stand_alone_share", torch.zeros(()))

    def fit(self, lessons: Sequence[Lesson], share: float, seed: int, progress: Progress) -> None:
        if not self.labels:
            self.network.standardise([lesson.scene.features() for lesson in lessons[:_STANDARDISING_SCENES]])
        targets = [Targets.of(lesson) for lesson in lessons]
        earlier = copy.deepcopy(self.network)
        self._train(lessons, targets, round(share * _FULL_STEPS), seed, progress)
        if self.labels:
            for new, old in zip(self.network.parameters(), earlier.parameters(), strict=True):
                new.data.lerp_(old.data, _KEPT_SHARE)
        # The model's own labels would only confirm what it already believes about classes and touching.
        trusted = [index for index, lesson in enumerate(lessons) if lesson.reviewed]
        if labels_in([lessons[index] for index in trusted]) != labels_in(lessons):
            trusted = list(range(len(lessons)))
        self._learn_names([lessons[i] for i in trusted], [targets[i] for i in trusted])
        alone = np.concatenate([targets[i].stand_alone() for i in trusted])
        self.stand_alone_share = torch.tensor(alone.sum() / max(alone.size, 1), dtype=torch.float32)

    @torch.no_grad()
    def detect(self, scene: Scene) -> list[Detection]:
        features = scene.features()
        with autocast("cpu", native_precision()):
            maps = self.network(self.network.embed(features))
        proposals = propose(maps, float(self.stand_alone_share))
        if not proposals:
            return []
        class_ids = self.namer(describe(features, torch.stack([each.support for each in proposals]))).argmax(
            dim=1
        )
        return [
            Detection(each.box_xyxy, self.labels[class_id], each.score, each.support.view(GRID, GRID).numpy())
            for each, class_id in zip(proposals, class_ids, strict=True)
        ]

    def tensors(self) -> dict[str, Tensor]:
        return self.state_dict()

    def restore(self, tensors: dict[str, Tensor], labels: Sequence[str]) -> None:
        self.labels, self.namer = tuple(labels), Namer(len(labels))
        self.load_state_dict(tensors)

    def _train(
        self, lessons: Sequence[Lesson], targets: Sequence[Targets], steps: int, seed: int, progress: Progress
    ) -> None:
        network, rng = self.network.train(), random.Random(seed)
        kernels = network.kernels()
        others = [parameter for parameter in network.parameters() if all(parameter is not k for k in kernels)]
        optimisers = [
            torch.optim.Muon(kernels, lr=0.03, weight_decay=0.05, momentum=0.9),
            torch.optim.AdamW(others, lr=3e-3, weight_decay=0.05, betas=(0.9, 0.99), fused=True),
        ]
        for step, index in zip(range(steps), lesson_order(lessons, rng), strict=False):
            progress("Training the detector", step, steps)
            warp = Warp.draw(rng)
            with autocast("cpu", native_precision()):
                embedded = network.embed(lessons[index].scene.features())
                maps = network(warp.grid(embedded).to(embedded.dtype, memory_format=torch.channels_last))
            loss(maps, targets[index].warped(warp), network.centres_xy).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 2, foreach=True)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_factor(step, steps)
                optimiser.step()
                optimiser.zero_grad()
        network.eval()

    def _learn_names(self, lessons: Sequence[Lesson], targets: Sequence[Targets]) -> None:
        self.labels = labels_in(lessons)
        descriptions = [
            describe(lesson.scene.features(), each.coverage())
            for lesson, each in zip(lessons, targets, strict=True)
        ]
        class_ids = [self.labels.index(instance.label) for lesson in lessons for instance in lesson.instances]
        self.namer = Namer(len(self.labels))
        self.namer.fit(torch.cat(descriptions), torch.tensor(class_ids))
