"""A project's instructions, which state only what works with its config and its Label Studio."""

import re
from html import escape

from maskloop.studio.smart_tools import SmartTools, smart_tools
from maskloop_core.label_studio.config import parse_config

_HEADING = "<h3>Labelling with maskloop</h3>"
_OURS = re.compile(rf"{_HEADING}.*See progress.*?</p>\s*", re.DOTALL)
_GESTURES = """\
<p><b>Click</b> an object, or <b>drag</b> a box around it. <b>Tab</b> tries another outline.</p>
<p>After about five objects, press <b>F</b> to find the rest. Delete wrong ones, click missed ones, and press
<b>F</b> again.</p>
<p><b>Shift+click</b> adds a part to the nearest region, or to the selected one; on a second region it merges
the two. <b>Alt+click</b> removes a part. <b>Ctrl+click</b> splits an object off a region, and
<b>Ctrl+drag</b> cuts a region along a line (<b>Cmd</b> on a Mac).</p>
<p>Over a region, <b>Delete</b> deletes it and a <b>digit</b> changes its class. Elsewhere a digit chooses the
class of new objects. <b>Ctrl+Z</b> undoes one gesture.</p>
"""
_ACCEPTING = """\
<p>Click again to add a part; <b>Alt</b>+click removes one. Inside a box or a finished region, also hold
<b>Ctrl</b> (<b>Cmd</b> on a Mac). To correct a region, choose its class and click inside it first.</p>
<p><b>Accept</b> with the tick in the bottom bar before you change class, click an object that touches the
last, or Submit. A mask that is not accepted is lost.</p>
"""


def instructions(label_config: str, status_url: str, *, has_addon: bool) -> str:
    url = escape(status_url.rstrip("/"))
    steps = _GESTURES if has_addon else _stock_steps(smart_tools(label_config), url)
    otherwise = ", or tick <b>partly labelled</b>" if parse_config(label_config).completeness_name else ""
    warning = "" if has_addon else " Label Studio's own COCO and YOLO exports may leave these masks out."
    return f"""\
{_HEADING}
{steps}<p>Label every object{otherwise}. Then <b>Submit</b>. Soon images open pre-labelled.</p>
<p><a href="{url}">See progress and download your dataset here.</a>{warning}</p>
"""


def updated(current: str, ours: str) -> str:
    """Put our instructions in place of their earlier version. A person's own text stays."""
    return _OURS.sub(lambda _: ours, current, count=1) if current.strip() else ours


def _stock_steps(tools: SmartTools, status_url: str) -> str:
    offer = (
        f'<p><a href="{status_url}/addon">Add a bookmark</a>, and one click makes or mends a region.</p>\n'
    )
    if not tools.work:
        return f"{offer}<p>Without it, clicks give masks only after <b>maskloop connect --repair</b>.</p>\n"
    if tools.have_own_classes:
        start = (
            "Click a class in the list of points or of boxes. Then point at the toolbar's last button, "
            "choose the same tool there, and mark objects."
        )
    else:
        keys = [
            *["<b>K</b> and click objects"] * tools.point,
            *["<b>R</b> and drag boxes"] * tools.box,
        ]
        start = f"Click a class. Then press {', or '.join(keys)}."
    return (
        f"{offer}<p>Without it, switch on <b>Auto-Annotation</b>, below the image. {start}</p>\n{_ACCEPTING}"
    )
