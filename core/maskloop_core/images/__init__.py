"""Reading images as the labeller's browser shows them, and telling which of them are alike."""

from maskloop_core.images.finding import IMAGE_SUFFIXES, find_files, find_images
from maskloop_core.images.reading import (
    MAX_IMAGE_PIXELS,
    Pixels,
    as_raster,
    browsers_show,
    content_digest,
    is_tiff,
    open_photo,
    read_rgb,
    read_size_hw,
)

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_IMAGE_PIXELS",
    "Pixels",
    "as_raster",
    "browsers_show",
    "content_digest",
    "find_files",
    "find_images",
    "is_tiff",
    "open_photo",
    "read_rgb",
    "read_size_hw",
]
