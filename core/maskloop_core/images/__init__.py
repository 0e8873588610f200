"""Reading images as the labeller's browser shows them, and telling which of them are alike."""

from maskloop_core.images.reading import (
    IMAGE_SUFFIXES,
    MAX_IMAGE_PIXELS,
    Pixels,
    as_raster,
    content_digest,
    find_images,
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
    "content_digest",
    "find_images",
    "is_tiff",
    "open_photo",
    "read_rgb",
    "read_size_hw",
]
