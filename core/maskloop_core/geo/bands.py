"""Which bands of a raster are shown as red, green and blue.

The choice is an environment variable, so that it reaches every reader of pixels, in worker processes too.
"""

import os
import re

from maskloop_core.errors import MaskloopError

_VARIABLE = "MASKLOOP_BANDS"

Bands = tuple[int, ...]  # counted from 1; one band is shown as grey, and none leaves the choice to the file


def choose_bands(text: str | None) -> None:
    """Apply a `--bands` option, if it was given, to this process and its children."""
    if text is not None:
        _parse(text)
        os.environ[_VARIABLE] = text


def chosen_bands() -> Bands:
    text = os.environ.get(_VARIABLE)
    return _parse(text) if text else ()


def _parse(text: str) -> Bands:
    if not re.fullmatch(r"[1-9]\d{0,3}((,[1-9]\d{0,3}){2})?", text.replace(" ", "")):
        raise MaskloopError(
            f"{text!r} is no choice of bands; give three numbers from 1 up, such as 5,3,2, or one for grey."
        )
    return tuple(int(number) for number in text.replace(" ", "").split(","))
