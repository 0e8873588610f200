"""The add-on as a bookmark, for a Label Studio whose server one cannot change."""

import re
import string
from urllib.parse import quote

from . import SCRIPTS

_MODULES = ("backend", "display", "editor", "session", "main")  # each after those that it imports
_NOT_NEEDED = re.compile(r"/\*\*.*?\*/|^import [^;]*;|^export |^ +", re.DOTALL | re.MULTILINE)


def bookmark_url() -> str:
    """Join the modules into one script. It loads nothing, so it works wherever the page does."""
    source = "".join(_NOT_NEEDED.sub("", (SCRIPTS / f"{name}.js").read_text("utf-8")) for name in _MODULES)
    safe = " " + re.sub("[%#]", "", string.punctuation)
    return "javascript:" + quote(f"(() => {{{source}}})()", safe)
