"""What the values of mask images mean: as the user names them, or as far as the masks leave no doubt."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from maskloop_core.errors import MaskloopError
from maskloop_core.formats.label_images import masks_by_value, patches
from maskloop_core.formats.voc_masks import BACKGROUND_NAMES, PALETTE, MaskLegend
from maskloop_core.geometry.mask import Mask
from maskloop_core.images import open_photo
from maskloop_core.names import class_name

IGNORE = "ignore"
ONLY_CLASS = "object"
WHITE = 255
_COLOUR = 1 << 40  # marks a value as RGB. A grey is its level, however it was saved
_MOST_UNNAMED_CLASSES = 32
_FEWEST_OBVIOUS_OBJECTS = 8
_LISTED = 6


@dataclass(frozen=True)
class Meaning:
    names: dict[int, str]  # the class of each value; `background` and `ignore` are none
    objects_of: str | None = None  # or else: each value but 0 is one object of this class

    def name(self, value: int) -> str | None:
        """Return the value's class or IGNORE, or None for the background."""
        name = self.names.get(value, self.objects_of if value else BACKGROUND_NAMES[0])
        if name is None:
            raise MaskloopError(
                f"the value {_spelled(value)} has no name; add {_spelled(value)}=NAME to --masks"
            )
        return None if name.lower() in BACKGROUND_NAMES else name

    def spelled(self) -> str:
        named = [f"{_spelled(value)}={name}" for value, name in self.names.items()]
        return ",".join([f"instances={self.objects_of}", *named] if self.objects_of else named)


def parse_meaning(text: str) -> Meaning:
    """Read --masks, such as `0=plant,255=background`, `#ff0000=weed` or `instances=tree`."""
    names, objects_of = {}, None
    for part in text.split(","):
        key, _, name = (side.strip() for side in part.partition("="))
        if key.lower() == "instances":
            objects_of = class_name(name or ONLY_CLASS)
        elif name and re.fullmatch(r"#[0-9a-fA-F]{6}", key):
            names[_value_of(bytes.fromhex(key[1:]))] = class_name(name)
        elif name and re.fullmatch(r"-?\d{1,10}", key):
            names[int(key)] = class_name(name)
        else:
            raise MaskloopError(
                f"--masks cannot take {part!r}; give VALUE=CLASS pairs such as 1=crop,2=weed or "
                "#ff0000=weed, or instances=CLASS."
            )
    return Meaning(names, objects_of)


def meaning_of_legend(legend: MaskLegend) -> Meaning:
    """A list of names serves indices and colours alike. As in VOC, white is what nobody labelled."""
    by_colour = {
        _value_of(colour): legend.names.get(index, BACKGROUND_NAMES[0])
        for colour, index in legend.values.items()
        if index in legend.names or not index
    }
    return Meaning({WHITE: IGNORE} | by_colour | legend.names)


def obvious_meaning(masks: Sequence[dict[int, Mask]], label: str, where: Path) -> Meaning:
    """Take black for the background if it is the commonest value, and the others by how they lie."""
    areas = Counter[int]()
    for by_value in masks:
        areas.update({value: mask.area for value, mask in by_value.items()})
    values = sorted(areas.keys() - {0})
    if areas[0] == max(areas.values()):
        if len(values) <= 1:
            return Meaning(dict.fromkeys(values, label))
        share = _share_in_pieces(mask for by_value in masks[:50] for value, mask in by_value.items() if value)
        if share < 0.15 and max(map(len, masks)) > _FEWEST_OBVIOUS_OBJECTS:
            return Meaning({}, label)
        if share > 0.5 and len(values) <= _MOST_UNNAMED_CLASSES and WHITE not in values:
            return Meaning({value: f"class_{_spelled(value).lstrip('#')}" for value in values})

    commonest, *others = (value for value, _ in areas.most_common(_LISTED))
    example = Meaning({commonest: BACKGROUND_NAMES[0]} | dict.fromkeys(sorted(others), "NAME")).spelled()
    shares = ", ".join(
        f"{_spelled(v)} ({area / areas.total():.0%})" for v, area in areas.most_common(_LISTED)
    )
    more = f" and {len(areas) - _LISTED} more" if len(areas) > _LISTED else ""
    objects = ", or with --masks instances=NAME if each value is one object" if len(values) > 1 else ""
    raise MaskloopError(
        f"The masks in {where} hold the values {shares}{more}; say what they mean, "
        f"as with --masks '{example}'{objects}."
    )


def read_mask_values(path: Path, meaning: Meaning | None) -> tuple[dict[int, Mask], tuple[int, int]]:
    """Return the pixels of each value, 0 included, and the size. What is transparent has the value 0."""
    with open_photo(path) as image:
        if image.mode == "P":
            values = _palette_values(np.asarray(image), image.getpalette() or [], meaning)
        elif image.mode.startswith(("I", "F")):
            values = np.nan_to_num(np.asarray(image))
        elif image.mode in ("1", "L"):
            values = np.asarray(image.convert("L"))
        else:
            values = _colour_values(np.asarray(image.convert("RGBA")))
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise MaskloopError("its mask holds fractions; save it with a whole number for each class or object")
    if _is_smoothed(values):
        values = np.where(values > WHITE // 2, WHITE, 0)
    by_value = dict(masks_by_value(values.astype(np.int64) if values.dtype.kind == "f" else values))
    black = Mask.from_array(values == 0)
    return by_value | ({0: black} if black else {}), (values.shape[0], values.shape[1])


def _palette_values(indices: NDArray[np.uint8], palette: list[int], meaning: Meaning | None) -> np.ndarray:
    """An index means something only if it is named or VOC's, since optimisers renumber each file's."""
    colours = np.resize(np.array(palette or [0], np.uint8), (256, 3)).tolist()
    used = np.flatnonzero(np.bincount(indices.ravel())).tolist()
    by_colour = np.array([_value_of(colour) for colour in colours])
    named = {0, *meaning.names} if meaning else set()
    if named.issuperset(by_colour[used].tolist()) or (by_colour[used] < _COLOUR).all():
        return by_colour[indices]
    is_standard = all(tuple(colours[index]) == PALETTE[index] for index in used)
    has_twins = len(set(by_colour[used])) < len(used)
    return indices if is_standard or has_twins or named.issuperset(used) else by_colour[indices]


def _colour_values(rgba: NDArray[np.uint8]) -> np.ndarray:
    red, green, blue, alpha = np.moveaxis(rgba, 2, 0)
    is_grey = (red == green) & (green == blue)
    if alpha.min() == 0 and not red[alpha > 0].any() and is_grey.all():  # black paint on a clear layer
        return alpha
    if is_grey.all():
        return red * (alpha > 0)
    packed = _COLOUR | red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue
    return np.where(is_grey, red, packed) * (alpha > 0)


def _is_smoothed(values: np.ndarray) -> bool:
    """Black and white after JPEG or scaling: many greys, of which the middle ones form only thin edges."""
    if values.min() < 0 or not 240 < values.max() <= WHITE or values.dtype.kind == "f":
        return False
    levels = np.flatnonzero(np.bincount(values.ravel()))
    middle = ((values > 32) & (values < 224)).view(np.uint8)
    is_blurred = len(levels) > 4 and ((levels > WHITE // 2) & (levels < WHITE)).any()
    return bool(is_blurred and not cv2.erode(middle, np.ones((5, 5), np.uint8)).any())


def _share_in_pieces(masks: Iterable[Mask]) -> float:
    """A class usually lies in several patches of some size, and an object in one."""
    return float(
        np.mean([max(patch.area for patch in patches(mask)) < 0.8 * mask.area for mask in masks] or 0)
    )


def _value_of(colour: Sequence[int]) -> int:
    red, green, blue = colour
    return red if red == green == blue else _COLOUR | red << 16 | green << 8 | blue


def _spelled(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)
