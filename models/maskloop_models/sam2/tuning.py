"""Teaching the mask decoder one project's objects, from embeddings that are already cached."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from maskloop_core.files import staged
from maskloop_core.progress import Progress, silent
from maskloop_models.runtimes.devices import autocast, torch_device
from maskloop_models.sam2.conversion import convert_decoder
from maskloop_models.sam2.inputs import LOGITS_OF_CELL, cell_inputs, previous_inputs, prompt_inputs
from maskloop_models.sam2.loading import Sam2
from maskloop_models.sam2.manifest import DECODER_TENSORS, write_manifest
from maskloop_models.sam2.pretrained import read_decoder
from maskloop_models.sam2.records import Example
from maskloop_models.sam2.refinement import choose_candidate
from maskloop_models.sam2.sampling import CELLS_PER_SAMPLE, GRID_HW, ClickSample, ClickSampler, ProposedPrompt

_BATCH_SIZE = 8
_LEARNING_RATE = 7e-5  # at four times this, ten images are learned by heart and clicks get worse
_WARM_UP_SHARE = 0.05


def tune_decoder(
    sam: Sam2,
    examples: Sequence[Example],
    folder: Path,
    *,
    proposals: Sequence[ProposedPrompt] = (),
    steps: int = 320,
    seed: int = 0,
    progress: Progress = silent,
) -> None:
    """Tune a copy of the stock decoder, and make `folder` for `Sam2.load_decoder`."""
    sampler = ClickSampler(examples, proposals, np.random.default_rng(seed))
    device = torch_device(sam.device)
    network = read_decoder(sam.weights.folder).requires_grad_(True).to(device)
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: min((step + 1) / steps / _WARM_UP_SHARE, (1 - step / steps) / (1 - _WARM_UP_SHARE), 1),
    )
    for step in range(steps):
        progress("Tuning SAM2's decoder", step, steps)
        batch = sampler.take(_BATCH_SIZE)
        with autocast(sam.device):
            logits, scores = network(
                *(torch.from_numpy(x).to(device) for x in _inputs(batch, network.frequencies))
            )
        loss, ious = _loss(logits, scores, batch)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1, foreach=device != "mps")
        optimiser.step()
        schedule.step()
        outputs = (tensor.numpy(force=True) for tensor in (logits, scores, ious))
        for sample, its_logits, its_scores, its_ious in zip(batch, *outputs, strict=True):
            shown = choose_candidate(sample.prompt, its_logits, its_scores)
            sampler.follow_up(sample, its_logits[shown], its_ious[shown])

    network.cpu().requires_grad_(False)
    with staged(folder) as aside:
        aside.mkdir()
        save_file(network.state_dict(), aside / DECODER_TENSORS)
        if sam.device == "cpu":
            convert_decoder(network, examples[0].features, aside)
        write_manifest(aside, sam.weights)


def _inputs(batch: Sequence[ClickSample], frequencies: np.ndarray) -> list[np.ndarray]:
    images = zip(*(cell_inputs(sample.features, sample.cells) for sample in batch), strict=True)
    return [
        *map(np.concatenate, images),
        *previous_inputs([sample.previous for sample in batch], CELLS_PER_SAMPLE),
        *prompt_inputs([sample.prompt for sample in batch], GRID_HW, frequencies),
    ]


def _loss(logits: Tensor, scores: Tensor, batch: Sequence[ClickSample]) -> tuple[Tensor, Tensor]:
    """Return the loss, in which small objects weigh as much as large ones, and each candidate's IoU."""
    truth = logits.new_tensor(np.stack([sample.truth() for sample in batch]))[:, None]
    counts = logits.new_tensor(np.stack([sample.cells.counts for sample in batch]))
    counts = counts.repeat_interleave(LOGITS_OF_CELL.shape[1], dim=1)[:, None]

    def total(values: Tensor) -> Tensor:
        return (values * counts).sum(dim=-1)

    soft, hard = logits.sigmoid(), (logits > 0).float()
    areas = total(soft + truth)
    entropy = functional.binary_cross_entropy_with_logits(logits, truth.expand_as(logits), reduction="none")
    losses = 1 - (2 * total(soft * truth) + 1) / (areas + 1) + total(entropy) / (areas.detach() + 16)
    shared = total(hard * truth)
    ious = shared / (total(hard + truth) - shared + 1e-3)
    # Of the three readings of an unclear prompt only the nearest learns, so they stay different.
    return (losses[:, 0] + losses[:, 1:].amin(dim=1)).mean() + (scores - ious).abs().mean(), ious
