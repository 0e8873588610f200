"""Whether a config's smart tools give masks of the right class in a stock editor, and how to make them.

K and R reach a smart tool only if no hand tool of that shape claims the key. A prompt has a class only if it
shares a plain Labels list with the masks, or has a list of its own.
"""

from copy import deepcopy
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import parse_config

BROKEN_TOOLS = "The config has no smart tool that gives a mask of the chosen class without the add-on"
_ADDED_TOOLS = {"KeyPoint": ("point", {"strokeWidth": "4"}), "Rectangle": ("box", {"canRotate": "false"})}
_SHAPE_ATTRIBUTES = ("pointsize", "pointstyle", "snap")


@dataclass(frozen=True, slots=True)
class SmartTools:
    point: bool  # K gives a prompt of the chosen class
    box: bool  # and so does R
    have_own_classes: bool  # as in the config of Label Studio's SAM2 backend

    @property
    def work(self) -> bool:
        return self.point or self.box or self.have_own_classes


def smart_tools(xml: str) -> SmartTools:
    shares_classes, root = bool(parse_config(xml).require_output().labels_name), _parse(xml)

    def is_on_its_key(shape: str) -> bool:
        tools = _tags(root, shape, f"{shape}Labels")
        is_smart_only = all(_attribute(tool, "smartOnly") == "true" for tool in tools)
        return shares_classes and bool(_tags(root, shape)) and is_smart_only

    lists = _tags(root, "KeyPointLabels", "RectangleLabels")
    have_own_classes = any(_attribute(tag, "smart") == "true" for tag in lists)
    return SmartTools(is_on_its_key("KeyPoint"), is_on_its_key("Rectangle"), have_own_classes)


def repaired(xml: str, *, has_results: bool) -> str:
    """Return the config with one class list and smart tools on K and R. All else stays.

    With `has_results`, a tag such as PolygonLabels is also kept, out of sight, since its regions need it.
    """
    config, root = parse_config(xml), _parse(xml)
    output = config.require_output()
    names = {_attribute(tag, "name") for tag in root.iter()}

    def control(tag: str, name: str, **attributes: str) -> Element:
        while name in names:
            name += "_"
        names.add(name)
        return Element(tag, {"name": name, "toName": config.image.name} | attributes)

    if output.has_labels:
        (old,) = (tag for tag in root.iter() if _attribute(tag, "name") == output.name)
        parent = next(tag for tag in root.iter() if old in tag)
        if not has_results:
            names.remove(output.name)
        looks = {key: value for key, value in old.items() if key.lower() not in ("name", "toname", "smart")}
        of_shape = {key: looks.pop(key) for key in list(looks) if key.lower() in _SHAPE_ATTRIBUTES}
        classes = control("Labels", output.name, **looks)
        classes.extend(deepcopy(old))
        new = [classes, control(output.shape.capitalize(), output.shape.value, smart="false", **of_shape)]
        if has_results:
            for label in old.iter():
                label.attrib = {
                    key: value for key, value in label.items() if key not in ("hotkey", "selected")
                }
            new.append(Element("View", style="display: none"))
            new[-1].append(old)
        place = list(parent).index(old)
        parent[place : place + 1] = new

    for shape, (name, attributes) in _ADDED_TOOLS.items():
        if not _tags(root, shape, f"{shape}Labels"):
            root.append(control(shape, name, smart="true", **attributes))
        for tool in _tags(root, shape):
            if _attribute(tool, "smart") == "true" and _attribute(tool, "smartOnly") is None:
                tool.set("smartOnly", "true")
    ElementTree.indent(root)
    result = ElementTree.tostring(root, encoding="unicode")
    if not smart_tools(result).work:
        raise MaskloopError(
            "This config cannot be repaired automatically; it needs a Labels list, and a KeyPoint or "
            'Rectangle with smart="true" and smartOnly="true".'
        )
    return result


def _parse(xml: str) -> Element:
    """Keep the comments. `parse_config` has refused whatever is unsafe to parse."""
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return ElementTree.fromstring(xml.strip(), parser)


def _tags(root: Element, *names: str) -> list[Element]:
    return [tag for tag in root.iter() if str(tag.tag).lower() in map(str.lower, names)]


def _attribute(tag: Element, name: str) -> str | None:
    return next((value for key, value in tag.items() if key.lower() == name.lower()), None)
