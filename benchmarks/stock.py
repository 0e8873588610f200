"""The baseline: the work of Label Studio's stock SAM2 backend, in PyTorch.

That backend runs Meta's predictor. This runs the same weights in transformers' `Sam2Model`, with the same
resizing before and after, and the same precision: float32 on a CPU and bfloat16 on CUDA.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch.nn.functional import interpolate
from torchvision.transforms import functional

from maskloop_core.progress import silent
from maskloop_models.sam2 import DEFAULT_MODEL, Prompt
from maskloop_models.sam2.pretrained import read_model
from maskloop_models.sam2.records import INPUT_PX
from maskloop_models.weights import find_weights


class StockSam2:
    def __init__(self, device: str = "cpu") -> None:
        self.model = read_model(find_weights(DEFAULT_MODEL, silent).folder).to(device)
        self._precision = torch.autocast("cuda", torch.bfloat16) if device == "cuda" else nullcontext()

    @torch.inference_mode()
    def encode(self, rgb: np.ndarray) -> list[torch.Tensor]:
        pixels = functional.resize(functional.to_tensor(np.array(rgb)), [INPUT_PX, INPUT_PX])
        pixels = functional.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        with self._precision:
            embedding = self.model.get_image_embeddings(pixels[None].to(self.model.device))
        embedding[0].sum().item()  # waits for a GPU
        return embedding

    @torch.inference_mode()
    def decode(
        self, embedding: list[torch.Tensor], size_hw: tuple[int, int], prompts: Sequence[Prompt]
    ) -> np.ndarray:
        """Return (prompts, H, W) bool for prompts of one shape. Only the best mask is enlarged."""
        first, scale = prompts[0], INPUT_PX / torch.tensor(size_hw[::-1])
        inputs = {}
        if first.box_xyxy:
            inputs["input_boxes"] = torch.tensor([[each.box_xyxy for each in prompts]]) * scale.repeat(2)
        if first.points_xy:
            inputs["input_points"] = (torch.tensor([[each.points_xy for each in prompts]]) * scale).float()
            inputs["input_labels"] = torch.tensor([[each.positive for each in prompts]]).long()
        inputs = {name: value.to(self.model.device) for name, value in inputs.items()}
        with self._precision:
            output = self.model(image_embeddings=embedding, multimask_output=first.is_ambiguous, **inputs)
        best = output.pred_masks[0, range(len(prompts)), output.iou_scores[0].argmax(dim=1)]
        return (interpolate(best[None].float(), size_hw, mode="bilinear")[0] > 0).cpu().numpy()
