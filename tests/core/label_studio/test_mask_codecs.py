import base64
import io
from contextlib import suppress

import numpy as np
import pytest
from label_studio_sdk.converter import brush
from PIL import Image

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window
from maskloop_core.label_studio.bitmask import data_url_to_mask, mask_to_data_url
from maskloop_core.label_studio.rle import mask_to_rle, rle_to_mask
from tests.shapes import RING, SIZE_HW, box, random_masks

CASES = [(EMPTY_MASK, (3, 5)), (box(0, 0, 200, 200), (200, 200)), (RING, (700, 900)), *random_masks(60)]


def as_data_url(image):
    image.save(png := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def test_the_sdk_reads_our_rle_and_we_read_its():
    for mask, size_hw in CASES:
        pixels = mask.to_array(size_hw) * np.uint8(255)
        assert (brush.decode_rle(mask_to_rle(mask, size_hw)).reshape(*size_hw, 4) == pixels[..., None]).all()
        assert rle_to_mask(brush.mask2rle(pixels), size_hw) == mask


def test_only_alpha_counts_and_soft_edges_are_cut_at_half():
    rgba = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)
    rgba[0, 0, 3] = 255
    expected = Mask.from_array(rgba[..., 3] >= 128)
    assert rle_to_mask(brush.encode_rle(rgba.ravel()), (9, 11)) == expected
    assert data_url_to_mask(as_data_url(Image.fromarray(rgba)), (9, 11)) == expected


def test_a_mask_of_ones_is_not_lost():
    assert rle_to_mask(brush.mask2rle(RING.to_array(SIZE_HW).astype(np.uint8)), SIZE_HW) == RING


def test_literal_blocks_are_read():
    header = f"{8:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits = header + "0" + "00" + "111" + "".join(f"{value:08b}" for value in (9, 9, 9, 0, 1, 2, 3, 255))
    assert rle_to_mask(np.packbits(list(map(int, bits))).tolist(), (1, 2)) == box(1, 0, 2, 1)


@pytest.mark.parametrize(
    "rle", [[], "text", [256], [1.5], [[1]], mask_to_rle(RING, SIZE_HW)[:-9], mask_to_rle(RING, (999, 999))]
)
def test_bad_rle_is_refused(rle):
    with pytest.raises(MaskloopError, match="brush mask"):
        rle_to_mask(rle, SIZE_HW)


def test_damage_is_refused_or_gives_a_mask_inside_the_frame():
    random, frame = np.random.default_rng(0), Window.whole(SIZE_HW)
    rle, url = mask_to_rle(RING, SIZE_HW), mask_to_data_url(RING, SIZE_HW)
    for _ in range(300):
        damaged = list(rle)
        for position in random.integers(4, len(rle), 3):
            damaged[position] = int(random.integers(256))
        with suppress(MaskloopError):
            mask = rle_to_mask(damaged, SIZE_HW)
            assert mask.clipped(frame) == mask
        position = random.integers(22, len(url))
        with suppress(MaskloopError):
            mask = data_url_to_mask(url[:position] + "Q" + url[position + 1 :], SIZE_HW)
            assert mask.clipped(frame) == mask


def test_a_bitmask_is_a_png_with_the_mask_in_its_alpha():
    for mask, size_hw in CASES:
        url = mask_to_data_url(mask, size_hw)
        rgba = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGBA")
        assert (np.asarray(rgba)[..., 3] == mask.to_array(size_hw) * 255).all()
        assert data_url_to_mask(url, size_hw) == mask


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://example.org/mask.png", "not a usable PNG"),
        (as_data_url(Image.new("RGBA", (4, 3))), "it is 4x3"),
        (as_data_url(Image.new("RGB", SIZE_HW[::-1])), "no transparency"),
    ],
    ids=["link", "size", "opaque"],
)
def test_a_bad_bitmask_is_refused(url, cause):
    with pytest.raises(MaskloopError, match=cause):
        data_url_to_mask(url, SIZE_HW)
