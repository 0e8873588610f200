import random
from pathlib import Path

import pytest
import torch
from torchvision.ops import masks_to_boxes

from maskloop_core.dataset import Instance, Provenance
from maskloop_core.geometry.mask import Mask, Window
from maskloop_core.images.tiles import Tile
from maskloop_models.detectors.head.network import Maps, cell_centres_xy
from maskloop_models.detectors.head.pasting import Embedded, pasted
from maskloop_models.detectors.head.proposals import propose
from maskloop_models.detectors.head.targets import Targets, loss
from maskloop_models.detectors.interface import TileSample, sample_order
from maskloop_models.detectors.warping import Warp

CENTRES = cell_centres_xy()
LEFT, RIGHT, APART = Window(8, 8, 24, 24), Window(24, 8, 40, 24), Window(50, 40, 60, 60)


def tile_sample(*boxes, size_hw=(64, 64), partial=False, area=None, provenance=Provenance.DRAWN):
    instances = tuple(Instance("weed", Mask.filled(box), provenance) for box in boxes)
    return TileSample("a", Tile(Path("a.jpg"), Window.whole(size_hw)), instances, partial, area)


def maps_of(*boxes, quality):
    """What a network that sees exactly these boxes would give."""
    logits, voted, foreground = torch.full((64, 64), -9.0), CENTRES.repeat(1, 2), torch.full((128, 128), -9.0)
    voted[:, 2:] += 1
    for box in boxes:
        logits[box.slices] = torch.tensor(quality).logit()
        voted.view(64, 64, 4)[box.slices] = torch.tensor(box).float()
        foreground[Window(*(2 * side for side in box)).slices] = 9
    return Maps(*(each.requires_grad_() for each in (logits.flatten(), voted, foreground)))


@pytest.mark.parametrize("seed", range(20))
def test_a_warp_moves_boxes_with_their_pixels(seed):
    targets = Targets.of(tile_sample(Window(200, 90, 330, 160), size_hw=(300, 500)))
    warped = targets.warped(Warp.draw(random.Random(seed)))
    assert torch.allclose(masks_to_boxes(warped.owners[None]), warped.boxes_xyxy * 256, atol=2.5)


@pytest.mark.parametrize("seed", range(20))
def test_cells_are_warped_as_pixels_are(seed):
    warp, values = Warp.draw(random.Random(seed)), torch.rand(16, 16, 3, generator=torch.manual_seed(seed))
    as_pixels = warp.grid(values.permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    assert torch.allclose(warp.cells(values), as_pixels, atol=1e-4)


def test_pasted_objects_bring_their_cells_and_hide_what_lies_below():
    ground = Embedded(torch.zeros(64, 64, 1), Targets.of(tile_sample(LEFT, APART)))
    source = Embedded(torch.ones(64, 64, 1), Targets.of(tile_sample(over := Window(16, 8, 40, 24))))
    cells, targets = pasted(ground, source, random.Random(1))
    assert (targets.boxes_xyxy * 64).tolist() == [[8, 8, 16, 24], list(APART), list(over)]
    assert cells[over.slices].sum() == cells.sum() == 24 * 16

    partly = ground._replace(targets=Targets.of(tile_sample(LEFT, partial=True)))
    assert pasted(partly, source, random.Random(1)) is partly


@pytest.mark.parametrize("partial", [False, True])
def test_only_a_complete_sample_teaches_background(partial):
    maps = maps_of(LEFT, APART, quality=0.5)
    loss(maps, Targets.of(tile_sample(LEFT, partial=partial)), CENTRES).backward()
    assert maps.quality.grad.view(64, 64)[LEFT.slices].any()
    assert maps.quality.grad.view(64, 64)[APART.slices].any() != partial
    assert maps.foreground.grad[64:].any() != partial


def test_a_labelled_area_teaches_background_inside_it_alone():
    maps = maps_of(LEFT, RIGHT, APART, quality=0.5)
    area = Mask.filled(Window(0, 0, 64, 32))
    loss(maps, Targets.of(tile_sample(LEFT, partial=True, area=area)), CENTRES).backward()
    assert maps.quality.grad.view(64, 64)[RIGHT.slices].all()
    assert not maps.quality.grad.view(64, 64)[32:].any()
    assert not maps.foreground.grad[64:].any()


@pytest.mark.parametrize("boxes", [(), (Window(700, 700, 701, 701),), (Window(698, 698, 706, 706),)])
def test_empty_images_and_specks_give_a_finite_loss(boxes):
    assert loss(
        maps_of(LEFT, quality=0.5), Targets.of(tile_sample(*boxes, size_hw=(1024, 1024))), CENTRES
    ).isfinite()


def test_objects_that_touch_do_not_stand_alone():
    assert Targets.of(tile_sample(LEFT, RIGHT, APART)).stand_alone().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("stand_alone_share", "quality", "expected"),
    [
        (0.6, 0.5, [LEFT, RIGHT]),
        (1.0, 0.5, [Window(8, 8, 40, 24)]),
        (1.0, 0.9, [LEFT, RIGHT]),
        (1.0, None, []),
    ],
)
def test_a_region_replaces_unsure_boxes_where_objects_stand_alone(stand_alone_share, quality, expected):
    with torch.no_grad():
        maps = maps_of(LEFT, RIGHT, quality=quality) if quality else maps_of(quality=0)
        proposals = propose(maps, stand_alone_share)
    assert sorted(tuple(round(64 * side) for side in each.box_xyxy) for each in proposals) == expected


def test_peoples_samples_fill_half_of_the_turns():
    samples = [tile_sample(LEFT), *[tile_sample(LEFT, provenance=Provenance.MODEL)] * 9]
    order = sample_order(samples, random.Random(0))
    assert sorted(next(order) for _ in range(18)) == [0] * 9 + list(range(1, 10))


def test_no_number_of_objects_is_too_many():
    seeds = [Window(x, y, x + 1, y + 1) for x in range(0, 64, 2) for y in range(0, 64, 2)]
    with torch.no_grad():
        assert len(propose(maps_of(*seeds, quality=0.8), 1.0)) == 1024
