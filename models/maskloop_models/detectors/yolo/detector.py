"""Training and running a YOLO body under Ultralytics' detection head and loss."""

import random
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import cv2
import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms, box_area, box_convert

from maskloop_core.geometry.mask import EMPTY_MASK
from maskloop_core.geometry.rescaling import resampled
from maskloop_core.progress import Progress
from maskloop_models.detectors.interface import (
    Detection,
    ReadFeatures,
    TileSample,
    labels_in,
    rate_factor,
    sample_order,
)
from maskloop_models.detectors.warping import Warp
from maskloop_models.detectors.yolo.bodies import build_body
from maskloop_models.encoders import Features
from maskloop_models.runtimes.devices import autocast, torch_device
from maskloop_models.yolo_setup import Detect, v8DetectionLoss

INPUT_PX = 640
_FULL_TILES, _FULL_TILES_ON_CUDA = 1000, 16_000  # seen in a full schedule
_BATCH = 4
_RATE = 2e-3
_PRETRAINED_RATE = 4e-4
_LOSS_GAINS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)  # Ultralytics' defaults
_MIN_SCORE = 0.02
_LIKELY_SCORE = 0.06  # an object above this is always kept, however many there are
_UNLIKELY_OBJECTS = 300  # each costs a mask, and a barely trained YOLO offers thousands
_MIN_VISIBLE = 0.2  # of a box, or else a warp has cut it away


class _Head(Detect):
    # Ultralytics reads these from the class, and its parser overwrites `legacy` for the whole process.
    legacy = True
    export = True
    xyxy = True


class YoloDetector:
    """`source` is a file of Ultralytics weights or the name of a timm backbone."""

    needs = ("pixels",)

    def __init__(self, source: Path | str, device: str) -> None:
        self.labels: tuple[str, ...] = ()
        self._source, self._device = source, torch_device(device)
        self._network = nn.Sequential()  # the body, then the head

    def fit(
        self, samples: Sequence[TileSample], read: ReadFeatures, share: float, seed: int, progress: Progress
    ) -> None:
        self._build(labels_in(samples), pretrained=True)
        network, rng = self._network.train(), random.Random(seed)
        criterion = v8DetectionLoss(
            SimpleNamespace(model=network, parameters=network.parameters, args=_LOSS_GAINS)
        )
        optimiser = self._optimiser()
        tiles = _FULL_TILES_ON_CUDA if self._device.startswith("cuda") else _FULL_TILES
        order, steps = sample_order(samples, rng), round(share * tiles / _BATCH)
        for step in range(steps):
            progress("Training the detector", step, steps)
            images, targets = self._batch([samples[index] for index in islice(order, _BATCH)], read, rng)
            with autocast(self._device):
                outputs = network(images)
            # The loss lays out its anchors in the scores' type, and bfloat16 cannot tell them apart.
            outputs = {name: outputs[name].float() for name in ("boxes", "scores")} | {
                "feats": [level[:, :1].float() for level in outputs["feats"]]
            }
            criterion(outputs, targets)[0].sum().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 10)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_factor(step, steps)
            optimiser.step()
            optimiser.zero_grad()
        network.eval()

    @torch.no_grad()
    def detect(self, features: Features) -> list[Detection]:
        rows = self._network(_square(features).to(self._device))[0].T.cpu()
        scores, class_ids = rows[:, 4:].max(dim=1)
        boxes = (rows[:, :4] / INPUT_PX).clamp(0, 1)
        likely = (scores > _MIN_SCORE).nonzero()[:, 0]
        kept = likely[batched_nms(boxes[likely], scores[likely], class_ids[likely], 0.5)]
        kept = kept[: int((scores[kept] > _LIKELY_SCORE).sum()) + _UNLIKELY_OBJECTS]
        scores = scores.sqrt()  # a YOLO's score multiplies two chances, of an object and of a fitting box
        return [
            Detection(tuple(boxes[i].tolist()), self.labels[class_ids[i]], float(scores[i])) for i in kept
        ]

    def tensors(self) -> dict[str, Tensor]:
        return self._network.state_dict()

    def restore(self, tensors: dict[str, Tensor], labels: Sequence[str]) -> None:
        self._build(tuple(labels), pretrained=False)
        self._network.load_state_dict(tensors)

    def _build(self, labels: tuple[str, ...], *, pretrained: bool) -> None:
        """Give the body a head for these classes, which inherits all of the last one but its scoring."""
        if labels == self.labels:
            return
        if self.labels:
            body, inherited = self._network[0].cpu(), self._network[1].state_dict()
        else:
            body = build_body(self._source, pretrained=pretrained)
            inherited = body.head_weights
        with torch.no_grad():
            levels = body.eval()(torch.zeros(1, 3, 128, 128))
        head = _Head(len(labels), ch=[level.shape[1] for level in levels])
        head.stride = torch.tensor([128 / level.shape[2] for level in levels])
        head.bias_init()
        scoring = tuple(f"cv3.{level}.2." for level in range(len(levels)))
        fitting = {
            name: inherited[name]
            for name, own in head.state_dict().items()
            if name in inherited and inherited[name].shape == own.shape and not name.startswith(scoring)
        }
        head.load_state_dict(fitting, strict=False)
        head.stride = head.stride.to(self._device)
        self._network = (
            nn.Sequential(body, head).to(self._device).to(memory_format=torch.channels_last).eval()
        )
        self.labels = labels

    def _optimiser(self) -> torch.optim.Optimizer:
        groups: dict[float, list[nn.Parameter]] = {_RATE: [], _PRETRAINED_RATE: []}
        for name, parameter in self._network.named_parameters():
            groups[_PRETRAINED_RATE if name.startswith(("0.backbone.", "0.layers.")) else _RATE].append(
                parameter
            )
        return torch.optim.AdamW(
            [{"params": group, "peak": peak} for peak, group in groups.items()], fused=True
        )

    def _batch(
        self, samples: Sequence[TileSample], read: ReadFeatures, rng: random.Random
    ) -> tuple[Tensor, dict[str, Tensor]]:
        images, rows = [], []
        for index, sample in enumerate(samples):
            image, boxes, warp = _square(read(sample.tile)), sample.unit_boxes(), Warp.draw(rng)
            if sample.partial:
                image = _only_known(image, sample)
            brightness = rng.uniform(0.7, 1.3)
            gains = torch.tensor([brightness * rng.uniform(0.93, 1.07) for _ in range(3)]).view(3, 1, 1)
            images.append((warp.grid(image * gains - 0.5) + 0.5).clamp(0, 1))
            warped = warp.boxes(boxes)
            visible = box_area(warped) * warp.matrix.det().abs() > _MIN_VISIBLE * box_area(boxes)
            owners = torch.tensor([[index, self.labels.index(each.label)] for each in sample.instances]).view(
                -1, 2
            )
            rows.append(torch.cat([owners, box_convert(warped, "xyxy", "cxcywh")], dim=1)[visible])
        table = torch.cat(rows)
        return (
            torch.cat(images).to(self._device, memory_format=torch.channels_last),
            {"batch_idx": table[:, 0], "cls": table[:, 1], "bboxes": table[:, 2:]},
        )


def _square(features: Features) -> Tensor:
    """Return (1, 3, 640, 640) in 0 to 1."""
    rgb = cv2.resize(features["pixels"], (INPUT_PX, INPUT_PX), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(rgb)[None].permute(0, 3, 1, 2) / 255


def _only_known(image: Tensor, sample: TileSample) -> Tensor:
    """Grey out all but the boxes and the labelled area, since YOLO's loss takes the rest for background."""
    input_hw = INPUT_PX, INPUT_PX
    area = resampled(sample.labelled_area or EMPTY_MASK, sample.tile.size_hw, input_hw)
    known = torch.from_numpy(area.to_array(input_hw))
    for x0, y0, x1, y1 in (sample.unit_boxes() * INPUT_PX).round().int().tolist():
        known[y0:y1, x0:x1] = True
    return image.where(known, 0.5)
