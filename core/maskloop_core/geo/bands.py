"""Which bands of a raster are shown as red, green and blue."""

import re

from maskloop_core.errors import MaskloopError

Bands = tuple[int, ...]  # counted from 1; one band is shown as grey, and none leaves the choice to the file


def parse_bands(text: str | None) -> Bands:
    if not text:
        return ()
    if not re.fullmatch(r"[1-9]\d{0,3}((,[1-9]\d{0,3}){2})?", text.replace(" ", "")):
        raise MaskloopError(
            f"{text!r} is no choice of bands; give three numbers from 1 up, such as 5,3,2, or one for grey."
        )
    return tuple(int(number) for number in text.replace(" ", "").split(","))
