import pytest
import torch

from maskloop_core.errors import MaskloopError
from maskloop_models import yolo_setup  # noqa: F401  (first, to keep Ultralytics offline)
from maskloop_models.sam2 import load_sam2, loading
from maskloop_models.sam2.checkpoint import rewrite
from maskloop_models.sam2.pretrained import read_model


def metas_model(size):
    """Ultralytics' SAM2 has the layers and the tensor names of Meta's."""
    from ultralytics.models.sam import build

    torch.manual_seed(0)
    model = getattr(build, f"build_sam2_{size}")()
    for parameter in model.parameters():  # or else swapped norms and biases would go unnoticed
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model


@torch.no_grad()
def test_a_checkpoint_of_metas_code_computes_what_that_code_does(tmp_path, monkeypatch):
    theirs = metas_model("t")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "user_cache_path", lambda _: tmp_path / "cache")
    (tmp_path / "checkpoints").mkdir()
    torch.save({"model": theirs.state_dict(), "epoch": 3}, "checkpoints/tuned.pt")
    sam = load_sam2("tuned.pt", device="torch-cpu")
    assert sam.name == str(tmp_path / "checkpoints/tuned.pt")

    image, sketch = torch.randn(1, 3, 1024, 1024), torch.randn(1, 1, 256, 256)
    points, roles = (
        torch.tensor([[[200.0, 300], [700, 800], [400, 500], [30, 40]]]),
        torch.tensor([[2, 3, 1, 0]]),
    )
    *finer, coarse = theirs.forward_image(image)["backbone_fpn"]
    prompts = theirs.sam_prompt_encoder
    sparse, dense = prompts((points, roles), None, sketch)
    coarse = coarse + theirs.no_mem_embed.view(1, -1, 1, 1)
    masks, scores, *_ = theirs.sam_mask_decoder(
        coarse, prompts.get_dense_pe(), sparse, dense, True, False, finer
    )
    ours = read_model(sam.weights.folder)(image, points[None], roles[None], input_masks=sketch)
    torch.testing.assert_close(ours.pred_masks[0], masks, atol=2e-3, rtol=0)
    torch.testing.assert_close(ours.iou_scores[0], scores, atol=1e-4, rtol=0)


def test_bare_tensors_of_another_size_are_recognised(tmp_path):
    torch.save(metas_model("s").half().state_dict(), tmp_path / "model.torch")
    rewrite(tmp_path, tmp_path / "model.torch")
    assert len(read_model(tmp_path).vision_encoder.backbone.blocks) == 16


class Pickled:
    def __init__(self, witness):
        self.witness = witness

    def __reduce__(self):
        return self.witness.touch, ()


def test_pickled_code_is_not_run(tmp_path):
    torch.save({"model": Pickled(tmp_path / "ran")}, tmp_path / "sam2.pt")
    with pytest.raises(MaskloopError, match="holds more than tensors"):
        rewrite(tmp_path, tmp_path / "sam2.pt")
    assert not (tmp_path / "ran").exists()


def test_another_models_checkpoint_is_refused(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    with pytest.raises(MaskloopError, match="not a whole SAM2"):
        rewrite(tmp_path, tmp_path / "other.pt")
