"""Fonts that come with the installation, so that names are drawn alike on every machine."""

import unicodedata
from functools import cache
from importlib.metadata import distribution

import noto_cjk_sans_otc
from PIL import ImageFont

_SIMPLIFIED_CHINESE = 2  # the collection's faces hold the same characters, in each region's style
_DEJAVU = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"


def font_for(text: str, size_px: int) -> ImageFont.FreeTypeFont:
    """Noto has Chinese, Japanese and Korean; DejaVu has more of the accented letters."""
    return _font(any(unicodedata.east_asian_width(letter) in ("W", "F", "H") for letter in text), size_px)


@cache
def _font(east_asian: bool, size_px: int) -> ImageFont.FreeTypeFont:
    if east_asian:
        return ImageFont.truetype(str(noto_cjk_sans_otc.FONT_PATH), size_px, _SIMPLIFIED_CHINESE)
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(_DEJAVU)), size_px)
