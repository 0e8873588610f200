"""The add-on as a bookmark, for a Label Studio whose server one cannot change."""

import re
import string
from urllib.parse import quote

from . import SCRIPTS

_EXPORTED = re.compile(r"^export (?:async )?\w+ (\w+)", re.MULTILINE)
_NOT_NEEDED = re.compile(r"/\*\*.*?\*/|^import [^;]*;|^export |^ +", re.DOTALL | re.MULTILINE)


def bookmark_url() -> str:
    """Join the modules into one script. It loads nothing, so it works wherever the page does."""
    modules = sorted(
        SCRIPTS.glob("*.js"), key=lambda path: (path.stem == "main", path)
    )  # only main runs code
    source = "".join(_scoped(path.read_text("utf-8")) for path in modules)
    safe = " " + re.sub("[%#]", "", string.punctuation)
    return "javascript:" + quote(f"(() => {{{source}}})()", safe)


def _scoped(module: str) -> str:
    """Keep all but a module's exports to itself."""
    exports = "{" + ",".join(_EXPORTED.findall(module)) + "}"
    return f"const {exports} = (() => {{{_NOT_NEEDED.sub('', module)} return {exports}}})();"
