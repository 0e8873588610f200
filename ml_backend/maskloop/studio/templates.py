"""The labelling config of the projects that maskloop makes."""

import re
from collections.abc import Sequence
from xml.sax.saxutils import quoteattr

from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import LABELLED_AREA, parse_config

_COLOURS = ("#e6194b", "#4363d8", "#f58231", "#f032e6", "#42d4f4", "#ffe119", "#911eb4", "#fabed4", "#9a6324")
_HOTKEYS = "123456789"


def split_classes(text: str) -> list[str]:
    if not (classes := list(dict.fromkeys(filter(None, map(str.strip, re.split("[,\uff0c]", text)))))):
        raise MaskloopError("No class is named; pass them as in --labels banana,weed.")
    return classes


def label_config(classes: Sequence[str], shape: str = "polygon") -> str:
    """Return a config with one class list, smart point and box tools, and the "partly labelled" box.

    A tag that is `smartOnly` without being smart gives the toolbar no tool, so R stays with the prompts.
    """
    labels = "\n".join(f"      {_label_tag(name, index)}" for index, name in enumerate(classes))
    return f"""\
<View>
  <View style="display: flex; justify-content: space-between; align-items: baseline">
    <Labels name="label" toName="image" strokeWidth="2" opacity="0.07">
{labels}
    </Labels>
    <Choices name="completeness" toName="image" choice="multiple">
      <Choice value="partly labelled" hotkey="0"/>
    </Choices>
  </View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <KeyPoint name="point" toName="image" smart="true" smartOnly="true" strokeWidth="4"/>
  <Rectangle name="box" toName="image" smart="true" smartOnly="true" canRotate="false"/>
  <{shape.capitalize()} name="{shape}" toName="image" smart="false"/>
  <Rectangle name="{LABELLED_AREA}" toName="image" smart="false" smartOnly="true" canRotate="false"
             strokeColor="#ffffff" strokeWidth="3" opacity="0"/>
</View>
"""


def add_classes(config: str, classes: Sequence[str]) -> str:
    """Append the classes that a config lacks to its first class list. The rest stays as it was written."""
    known = parse_config(config).classes
    new = [name for name in classes if name not in known]
    tags = "".join(f"  {_label_tag(name, index)}\n    " for index, name in enumerate(new, len(known)))
    return re.sub(r"</\w*Labels>", lambda end: tags + end[0], config, count=1)


def _label_tag(name: str, index: int) -> str:
    if "$" in name:
        raise MaskloopError(f"Label Studio reads $ as a variable, so a class cannot be called {name!r}.")
    hotkey = f' hotkey="{_HOTKEYS[index]}"' if index < len(_HOTKEYS) else ""
    return f'<Label value={quoteattr(name)} background="{_COLOURS[index % len(_COLOURS)]}"{hotkey}/>'
