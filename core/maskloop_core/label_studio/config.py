"""What a project's labelling config says about its images, classes and tools."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from maskloop_core.errors import MaskloopError

MAX_CONFIG_CHARACTERS = 1_000_000
MAX_CONFIG_DEPTH = 100
PARTLY_LABELLED = "partly labelled"
LABELLED_AREA = "labelled_area"  # the name of the Rectangle whose regions are labelled areas
FORMERLY = "formerly"  # a label's attribute: its earlier names, as a JSON list
_PROMPT_TAGS = ("keypoint", "keypointlabels", "rectangle", "rectanglelabels")


class Shape(StrEnum):
    POLYGON = "polygon"
    BITMASK = "bitmask"
    BRUSH = "brush"


@dataclass(frozen=True, slots=True)
class ImageTag:
    name: str
    data_key: str
    is_list: bool  # the task holds a list of images, and results carry an `item_index`


@dataclass(frozen=True, slots=True)
class Output:
    """The control that receives masks."""

    name: str
    shape: Shape
    has_labels: bool  # a tag such as BrushLabels, which lists its own classes
    labels_name: str | None  # for a bare tag, the Labels list that names its regions


@dataclass(frozen=True, slots=True)
class LabelConfig:
    images: tuple[ImageTag, ...]
    image: ImageTag  # the one that the output draws on, or else the first
    classes: tuple[str, ...]
    output: Output | None  # None if the project has no tool for masks
    prompt_controls: frozenset[str]  # the tools whose points and boxes are prompts, never labels
    completeness_name: str | None  # the Choices tag that offers "partly labelled"
    aliases: tuple[tuple[str, str], ...]  # (alias, class): results store a label's alias if it has one
    renames: tuple[tuple[str, str], ...] = ()  # (former name, class)
    has_dynamic_classes: bool = False  # each task's data lists classes of its own
    has_area_tool: bool = False

    def offers(self, name: str) -> bool:
        return self.has_dynamic_classes or name in self.classes

    def current_name(self, name: str) -> str:
        """Return what a class is called today, after any renaming or merging."""
        return next((new for old, new in self.renames if old == name), name)

    def stored_name(self, name: str) -> str:
        return next((alias for alias, each in self.aliases if each == name), name)

    def all_names_of(self, stored: str) -> list[str]:
        """Return every name under which results may have stored this class."""
        name = self.current_name(dict(self.aliases).get(stored, stored))
        return [name, *(other for other, each in (*self.aliases, *self.renames) if each == name)]

    def require_output(self) -> Output:
        if self.output is None:
            raise MaskloopError(
                "The labelling config has no tool for masks; add a Polygon, Bitmask or Brush."
            )
        return self.output


@lru_cache(maxsize=32)
def parse_config(xml: str) -> LabelConfig:
    tags = _parse_tags(xml)
    images = tuple(_image_tag(tag) for tag in tags if tag.tag == "image")
    if not images:
        raise MaskloopError("The labelling config has no Image tag; maskloop labels images only.")
    by_name = {image.name: image for image in images}
    controls = [tag for tag in tags if tag.get("toname") in by_name and tag.get("name")]
    drawing = next((tag for tag in controls if tag.tag.removesuffix("labels") in list(Shape)), None)
    image = images[0] if drawing is None else by_name[drawing.attrib["toname"]]
    controls = [tag for tag in controls if tag.get("toname") == image.name]

    output, class_lists = None, [tag for tag in controls if tag.tag.endswith("labels")]
    if drawing is not None:
        has_labels = drawing.tag.endswith("labels")
        class_lists = [drawing] if has_labels else [tag for tag in controls if tag.tag == "labels"][:1]
        labels_name = class_lists[0].get("name") if class_lists and not has_labels else None
        shape = Shape(drawing.tag.removesuffix("labels"))
        output = Output(drawing.attrib["name"], shape, has_labels, labels_name)
    labels = [label.attrib for tag in class_lists for label in tag.iter("label") if label.get("value")]
    prompt_tools = [tag for tag in controls if tag.tag in _PROMPT_TAGS and tag.get("name") != LABELLED_AREA]
    classes = tuple(dict.fromkeys(label["value"] for label in labels))
    return LabelConfig(
        images=images,
        image=image,
        classes=classes,
        output=output,
        prompt_controls=frozenset(
            tag.attrib["name"]
            for tag in prompt_tools
            if output and "true" in (tag.get("smart"), tag.get("smartonly"))
        ),
        completeness_name=next((tag.get("name") for tag in controls if _offers_partly_labelled(tag)), None),
        has_area_tool=any(tag.get("name") == LABELLED_AREA for tag in controls),
        aliases=tuple((label["alias"], label["value"]) for label in labels if label.get("alias")),
        has_dynamic_classes=any(tag.get("value", "").startswith("$") for tag in class_lists),
        renames=tuple(
            (old, label["value"]) for label in labels for old in former_names(label) if old not in classes
        ),
    )


def former_names(label: Mapping[str, str]) -> list[str]:
    text = label.get(FORMERLY, "[]")
    with suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(text), list):
            return list(map(str, names))
    return [text]  # somebody has typed one name


def _parse_tags(xml: str) -> list[Element]:
    """Return every tag in document order. Tag and attribute names are lowered, as the editor lowers them."""
    if len(xml) > MAX_CONFIG_CHARACTERS:
        raise MaskloopError(f"The labelling config is over {MAX_CONFIG_CHARACTERS:,} characters; shorten it.")
    try:
        root = ElementTree.fromstring(xml.strip(), forbid_dtd=True)
    except DefusedXmlException:
        raise MaskloopError("The labelling config declares a DTD or entities; remove them.") from None
    except (ParseError, ValueError) as error:
        raise MaskloopError(f"The labelling config is not valid XML ({error}).") from error
    level = [root]
    for _ in range(MAX_CONFIG_DEPTH):
        level = [child for tag in level for child in tag]
    if level:
        raise MaskloopError(f"The labelling config nests over {MAX_CONFIG_DEPTH} tags deep; flatten it.")
    for tag in root.iter():
        tag.tag, tag.attrib = tag.tag.lower(), {name.lower(): value for name, value in tag.items()}
    return list(root.iter())


def _image_tag(tag: Element) -> ImageTag:
    source = tag.get("valuelist") or tag.get("value", "")
    return ImageTag(tag.get("name", ""), source.removeprefix("$"), is_list=bool(tag.get("valuelist")))


def _offers_partly_labelled(tag: Element) -> bool:
    return tag.tag == "choices" and any(
        choice.get("value") == PARTLY_LABELLED for choice in tag.iter("choice")
    )
