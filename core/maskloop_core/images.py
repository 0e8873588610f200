"""Reading an image as the labeller's browser shows it: upright, 8-bit RGB."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from maskloop_core.errors import MaskloopError, UnreadableImageError
from maskloop_core.mask import Window

MAX_IMAGE_PIXELS = 120_000_000
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
_QUARTER_TURNS = range(5, 9)  # the EXIF orientations that swap width and height

Pixels = NDArray[np.uint8]  # (H, W, 3), RGB


def find_images(folder: Path) -> list[Path]:
    """List the images in and below `folder`, in a stable order, without hidden files."""
    if not folder.is_dir():
        raise MaskloopError(f"{folder} is not a folder; give the folder that holds the images.")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def read_size_hw(path: Path) -> tuple[int, int]:
    """Return the upright size without decoding the pixels."""
    with _opened(path) as image:
        # Image.getexif reads the header alone; the PNG subclass's override decodes the whole file.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.width, image.height) if turned else (image.height, image.width)


def read_rgb(path: Path, window: Window | None = None, *, at_least_px: int | None = None) -> Pixels:
    """Return the upright image, or a window of it.

    With `at_least_px`, a whole JPEG may come back smaller, which is faster, but no side falls below that.
    """
    with _opened(path) as image:
        if at_least_px and window is None:
            image.draft("RGB", (at_least_px, at_least_px))
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_as_rgb(image.crop(window) if window else image))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImageError(
            f"{path.name} has more than {MAX_IMAGE_PIXELS:,} pixels; cut it up or scale it down."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImageError(f"{path.name} cannot be read as an image ({error}).") from error
