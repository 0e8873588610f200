"""Bitmask regions: a PNG of the whole frame in a data URL, with the mask in its transparency."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image

from maskloop_core.errors import MaskloopError
from maskloop_core.geometry.mask import EMPTY_MASK, Mask, Window

_URL_PREFIX = "data:image/png;base64,"


def mask_to_data_url(mask: Mask, size_hw: tuple[int, int]) -> str:
    """Write one bit a pixel. The editor draws the PNG on a canvas and reads only alpha, so any PNG will do.

    The rows are packed here because an image library would first want a byte for every pixel of the frame.
    """
    height, width = size_hw
    x0, y0, x1, y1 = mask.box_xyxy
    packed = np.packbits(mask.within(Window(x0 - x0 % 8, y0, x1, y1)), axis=1)
    rows = np.zeros((height, 1 + (width + 7) // 8), np.uint8)  # each begins with its filter type, none
    rows[y0:y1, 1 + x0 // 8 :][:, : packed.shape[1]] = packed
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 3, 0, 0, 0),  # one-bit palette indices
        b"PLTE" + bytes(6),
        b"tRNS\0",  # index 0 is transparent
        b"IDAT" + deflater.compress(rows.data) + deflater.flush(),
        b"IEND",
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
    return _URL_PREFIX + base64.b64encode(png).decode()


def data_url_to_mask(url: str, size_hw: tuple[int, int]) -> Mask:
    try:
        png = base64.b64decode(url.removeprefix(_URL_PREFIX), validate=True)
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            if (image.height, image.width) != size_hw:
                raise ValueError(f"it is {image.width}x{image.height}, not {size_hw[1]}x{size_hw[0]}")
            if not image.has_transparency_data:
                raise ValueError("it has no transparency")
            zero_is_clear = image.mode == "RGBA" or image.info.get("transparency") == 0
            box = image.getbbox() if zero_is_clear else Window.whole(size_hw)
            if box is None:
                return EMPTY_MASK
            alpha = np.asarray(image.crop(box).convert("RGBA").getchannel("A"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MaskloopError(f"a bitmask is not a usable PNG ({error})") from error
    return Mask.from_array(alpha > alpha.max() // 2, box[:2])
