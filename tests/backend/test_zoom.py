import pytest
from PIL import Image

from maskloop.embeddings import EmbeddingStore
from maskloop.inference.interactive import segment, tiles_ahead
from maskloop_core.geometry.mask import Window
from maskloop_core.images.tiles import Tile
from maskloop_models.sam2 import Prompt, load_sam2
from tests.rasters import disc, paint

SIZE_HW = (3648, 5472)
SEEDLING, NEIGHBOUR, CANOPY = disc(1230, 1130, 12), disc(1300, 1200, 12), disc(3900, 2000, 900)


def click(*points_xy, positive=(True,)):
    return Prompt(points_xy=points_xy, positive=positive)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    path = tmp_path_factory.mktemp("zoom") / "frame.jpg"
    Image.fromarray(paint(SIZE_HW, [SEEDLING, NEIGHBOUR, CANOPY])).save(path, quality=92)
    return path


@pytest.fixture(scope="module")
def ask(frame):
    """Return the mask for a prompt, and the views that it came from."""
    sam, views = load_sam2(), []

    class Watched(EmbeddingStore):
        def get(self, encoder, view, **options):
            views.append(view)
            return super().get(encoder, view, **options)

    store = Watched(frame.parent / "embeddings", memory_bytes=1 << 27, disk_bytes=1 << 27)

    def ask(prompt, **options):
        views.clear()
        (found,) = segment(store, sam.encoder, sam.decoder, frame, SIZE_HW, [prompt], **options)
        return found.mask, list(views)

    return ask


@pytest.mark.parametrize(
    "prompt",
    [
        click((1230, 1130)),
        click((1230, 1130), (5000, 3000), positive=(True, False)),
        Prompt(box_xyxy=SEEDLING.mask.box_xyxy),
        Prompt(
            box_xyxy=SEEDLING.mask.box_xyxy,
            sketch=SEEDLING.mask.to_array(SIZE_HW)[::4, ::4].astype("float32"),
        ),
        Prompt(None, ((1230, 1130), (1300, 1200)), (True, False), previous=SEEDLING.mask | NEIGHBOUR.mask),
    ],
)
def test_a_seedling_is_outlined_from_one_prepared_tile(ask, frame, prompt):
    mask, (view,) = ask(prompt)
    assert mask.iou(SEEDLING.mask) > 0.8
    assert view.window.size_hw == (1024, 1024)
    assert view in tiles_ahead(frame, SIZE_HW)


def test_neighbours_share_a_tile(ask):
    assert ask(click((1230, 1130)))[1] == ask(click((1300, 1200)))[1]


def test_an_object_larger_than_a_tile_comes_back_whole(ask):
    assert ask(click((3900, 2000)))[0].iou(CANOPY.mask) > 0.95


@pytest.mark.parametrize(
    ("prompt", "close_ups"), [(Prompt(box_xyxy=CANOPY.mask.box_xyxy), False), (click((3900, 2000)), True)]
)
def test_an_object_known_to_be_large_needs_no_tile(ask, frame, prompt, close_ups):
    mask, views = ask(prompt, close_ups=close_ups)
    assert mask.iou(CANOPY.mask) > 0.95
    assert views == [Tile(frame)]


def test_a_box_beyond_the_edge_stays_inside_the_frame(ask):
    mask, _ = ask(Prompt(box_xyxy=(5450, 3630, 5500, 3700)))
    assert mask.clipped(Window.whole(SIZE_HW)) == mask


def test_ordinary_images_and_close_ups_prepare_one_view(frame):
    assert tiles_ahead(frame, (960, 1280)) == tiles_ahead(frame, SIZE_HW, close_ups=True) == [Tile(frame)]
