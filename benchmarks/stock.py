"""The baseline: the work of Label Studio's stock SAM2 backend, in float32 PyTorch on the CPU.

That backend runs Meta's predictor. This runs the same weights in transformers' `Sam2Model`, with the same
resizing before and after.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from label_studio_sdk.converter.brush import mask2rle
from PIL import Image
from torch.nn.functional import interpolate
from torchvision.transforms import functional

from maskloop_core.progress import silent
from maskloop_models.sam2 import DEFAULT_MODEL, Prompt
from maskloop_models.sam2.pretrained import read_model
from maskloop_models.sam2.records import INPUT_PX
from maskloop_models.sam2.weights import find_weights


class StockSam2:
    def __init__(self, name_or_folder: str = DEFAULT_MODEL) -> None:
        self.model = read_model(find_weights(name_or_folder, silent).folder)

    @torch.inference_mode()
    def encode(self, rgb: np.ndarray) -> list[torch.Tensor]:
        pixels = functional.resize(functional.to_tensor(np.array(rgb)), [INPUT_PX, INPUT_PX])
        pixels = functional.normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        return self.model.get_image_embeddings(pixels[None])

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
        output = self.model(image_embeddings=embedding, multimask_output=first.is_ambiguous, **inputs)
        best = output.pred_masks[0, range(len(prompts)), output.iou_scores[0].argmax(dim=1)]
        return (interpolate(best[None], size_hw, mode="bilinear")[0] > 0).numpy()

    def answer(self, embedding: list[torch.Tensor], size_hw: tuple[int, int], prompt: Prompt) -> list[int]:
        """What a click would cost if the embedding were cached: decoding, and the SDK's run-length code."""
        return mask2rle(self.decode(embedding, size_hw, [prompt])[0].astype(np.uint8) * 255)

    def click(self, image: Path, prompt: Prompt) -> list[int]:
        """What a click does cost: the backend reads and encodes the image every time."""
        with Image.open(image) as opened:
            rgb = np.array(opened.convert("RGB"))
        return self.answer(self.encode(rgb), rgb.shape[:2], prompt)
