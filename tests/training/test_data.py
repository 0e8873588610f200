import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
import torch

from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.notes import Notes
from maskloop_core.progress import silent
from maskloop_core.tiling import Tiling
from maskloop_models import build
from maskloop_models.muon import orthogonalised
from maskloop_models.segmenters.run import SegmenterConfig
from maskloop_training.alss_yolo_seg.method import PAPER_RECIPE
from maskloop_training.data.augment import augmented_tile, rare_spots
from maskloop_training.data.batches import Batches, lay_out_steps, share_of
from maskloop_training.data.selection import training_and_validation
from maskloop_training.data.tiles import prepare_tiles
from maskloop_training.deeplabv3plus.method import PAPER_RECIPE as DEEPLAB_RECIPE
from maskloop_training.evaluation import confusion_of_pixels
from maskloop_training.optimisers import follow_schedule, make_optimisers
from maskloop_training.recipe import Augmentation, Situation
from maskloop_training.trainer import _worker_context
from maskloop_training.yolo import YoloObjective, default_recipe, start_with_small_boxes
from tests.training.shapes import CLASSES, make_shapes

CONFIG = SegmenterConfig("alss-yolo-seg", "full", CLASSES, 128, Tiling(), 0.25)


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    return prepare_tiles(make_shapes(folder).samples, CONFIG, folder / "tiles.bin", silent)


def share_in_step(pixels, instances):
    """Return the IoU of the red pixels and the discs' masks, or None if the tile shows too little of one."""
    red, labelled = pixels[..., 0] > 140, np.zeros(pixels.shape[:2], bool)
    for instance in instances:
        labelled |= instance.mask.to_array(labelled.shape) & (instance.label == "disc")
    return (red & labelled).sum() / (red | labelled).sum() if red.sum() > 500 else None


def test_a_partly_labelled_image_teaches_its_labelled_area_and_nothing_else(tmp_path):
    shapes = make_shapes(tmp_path, count=3)
    first, second, third = shapes.samples
    height, width = first.size_hw
    left = Mask.filled(Window(0, 0, width // 2, height))
    boxes = tuple(replace(instance, box_only=True) for instance in third.instances)
    samples = (
        replace(first, partial=True, labelled_area=left),
        replace(second, partial=True),
        replace(third, instances=boxes),
    )
    training, _ = training_and_validation(replace(shapes, samples=samples), 0, Notes(), silent)
    (tile,) = prepare_tiles(training.samples, CONFIG, tmp_path / "tiles.bin", silent)
    middle = tile.size_hw[1] // 2
    assert tile.pixels()[:, :middle].any(axis=2).all()
    assert not tile.pixels()[:, middle:].any()
    assert max(instance.mask.box_xyxy.x1 for instance in tile.instances) <= middle
    counted = confusion_of_pixels(CLASSES, training.samples, [((), ())])
    assert counted.sum() == left.area


def test_masks_follow_their_pixels_through_every_augmentation(tiles):
    how = Augmentation(mosaic=0.5, zoom=1.5, degrees=40, quarter_turns=True)
    made = [augmented_tile(tiles, 0, (96, 128), how, np.random.default_rng(seed)) for seed in range(60)]
    ious = [iou for tile in made if (iou := share_in_step(*tile)) is not None]
    assert len(ious) > 30
    assert np.mean(ious) > 0.96
    assert min(ious) > 0.9


def test_mosaics_seek_out_a_rare_class(tiles):
    stone = Instance("stone", Mask.filled(Window(2, 2, 10, 10)))
    tiles = [replace(tiles[0], instances=(*tiles[0].instances, stone)), *tiles[1:]]
    assert rare_spots(tiles) == [(0, stone.mask.box_xyxy)]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        tile = augmented_tile(tiles, 1, (96, 128), Augmentation(mosaic=1), rng, rare_spots(tiles))
        assert [instance.label for instance in tile.instances].count("stone") == 3


def test_without_mosaics_some_crops_go_to_a_rare_class(tiles):
    stone = Instance("stone", Mask.filled(Window(2, 2, 10, 10)))
    tiles = [replace(tiles[0], instances=(*tiles[0].instances, stone)), *tiles[1:]]
    rngs = map(np.random.default_rng, range(100))
    crops = [augmented_tile(tiles, 1, (48, 48), Augmentation(), rng, rare_spots(tiles)) for rng in rngs]
    assert 10 < sum(each.label == "stone" for crop in crops for each in crop.instances) < 30


def test_a_cpu_trains_on_crops_that_hold_the_large_objects_for_as_many_pixels():
    small, large, filling = (
        default_recipe(Situation(100, False, False, True, 512, object_px)) for object_px in (40, 250, 500)
    )
    assert (small.crop_px, large.crop_px, filling.crop_px) == (224, 320, 512)
    assert large.epochs * 320**2 == pytest.approx(small.epochs * 224**2, rel=0.02)
    assert default_recipe(Situation(100, True, False, True, 640, 40)).crop_px is None


@pytest.mark.parametrize("model", ["alss-yolo-seg", "improved-yolo11n-seg"])
def test_the_default_recipe_starts_with_boxes_of_a_few_cells(model):
    start_with_small_boxes(network := build(model, 1))
    detections, _ = network.eval()(torch.zeros(1, 3, 96, 96))
    assert detections[0, 2:4, : 12 * 12].max() < 5 * 8  # of the anchors at stride 8


def test_tiles_are_scaled_with_their_masks(tmp_path):
    config = replace(CONFIG, tiling=Tiling((64, 64), 90))
    tiles = prepare_tiles(make_shapes(tmp_path, 1).samples, config, tmp_path / "tiles.bin", silent)
    assert [tile.size_hw for tile in tiles] == [(128, 128)] * 6
    assert min(filter(None, (share_in_step(tile.pixels(), tile.instances) for tile in tiles))) > 0.9


@pytest.mark.parametrize("methods", [["fork", "spawn", "forkserver"], ["spawn"]], ids=["unix", "windows"])
def test_a_worker_process_makes_the_same_batch(tiles, methods, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: methods)
    batches, key = (
        Batches(tiles, CLASSES, (96, 128), PAPER_RECIPE.augmentation, YoloObjective, 0),
        (3, range(2)),
    )
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=[key],
        num_workers=1,
        multiprocessing_context=_worker_context(batches),
    )
    assert loader.multiprocessing_context.get_start_method() == methods[-1]
    torch.testing.assert_close(list(loader), [batches[key]])


def test_yolo_targets_keep_a_thin_part_and_a_nested_object():
    outer, thin = (
        Instance("slab", Mask.filled(Window(0, 0, 16, 8))),
        Instance("disc", Mask.filled(Window(5, 0, 6, 8))),
    )
    targets = YoloObjective.targets([[], [outer, thin]], CLASSES, (8, 16))
    assert (targets["batch_idx"].tolist(), targets["cls"].tolist()) == ([1, 1], [1, 0])
    assert targets["bboxes"].tolist() == [[0.5, 0.5, 1, 1], [5.5 / 16, 0.5, 1 / 16, 1]]
    assert targets["masks"][:, 0].tolist() == [[255] * 4, [0, 64, 0, 0]]


def test_deeplabs_phases_are_the_papers_and_no_batch_is_short():
    steps = list(lay_out_steps(DEEPLAB_RECIPE, tiles=9))
    assert {(s.epoch < 50, s.frozen_backbone, len(s.positions)) for s in steps} == {
        (True, True, 8),
        (False, False, 4),
    }
    assert (steps[-1].epoch, steps[-1].done) == (199, 1)


@pytest.mark.parametrize(("batch", "processes", "at_once"), [(120, 1, 8), (120, 4, 16), (9, 2, 4), (2, 3, 8)])
def test_processes_share_a_batch_without_overlap_or_a_lone_view(batch, processes, at_once):
    shares = [share_of(range(10, 10 + batch), rank, processes, at_once) for rank in range(processes)]
    chunks = [chunk for share in shares for chunk in share]
    assert len({len(share) for share in shares}) == 1
    assert all(2 <= len(chunk) <= at_once for chunk in chunks)
    assert sorted(p for chunk in chunks for p in chunk) == list(range(10, 10 + max(batch, 2 * processes)))


@pytest.mark.parametrize(
    ("epoch", "rate", "momentum"), [(1.5, 5e-4, 0.8685), (3, 1e-3, 0.937), (200, 1e-5, 0.937)]
)
def test_the_alss_schedule_is_the_papers(epoch, rate, momentum):
    optimisers = make_optimisers(torch.nn.Conv2d(1, 1, 1), PAPER_RECIPE, torch.float32)
    follow_schedule(optimisers, PAPER_RECIPE, epoch / 200)
    group = optimisers[0].param_groups[0]
    assert (group["lr"], group["momentum"]) == pytest.approx((rate, momentum))


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_muons_step_keeps_the_gradients_directions_at_about_unit_length(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert (left.T @ orthogonalised(gradient[None])[0] @ right.T - torch.eye(16)).abs().max() < 0.35
