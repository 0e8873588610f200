"""Loading the JSON, XML and text files that hold labels."""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import parse as parse_xml

from maskloop_core.errors import MaskloopError

MAX_JSON_BYTES = 2_000_000_000
MAX_XML_BYTES = 500_000_000
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def describe(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())


def load_json(path: Path) -> Any:
    _check_size(path, MAX_JSON_BYTES)
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except (RecursionError, ValueError) as error:
        raise MaskloopError(f"{path} is not valid JSON ({error}).") from error


def load_xml(path: Path) -> Element:
    _check_size(path, MAX_XML_BYTES)
    try:
        return parse_xml(path, forbid_dtd=True).getroot()
    except (LookupError, ParseError, ValueError) as error:
        raise MaskloopError(f"{path} is not plain, valid XML in UTF-8 ({error}).") from error


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def not_utf8(path: Path) -> MaskloopError:
    return MaskloopError(f"{path} is not UTF-8 text; save it as UTF-8.")


def scratch_folder() -> Path:
    """Make a folder for images that have no file of their own. It lasts until the process ends."""
    return Path(tempfile.mkdtemp(dir=_scratch_root().name))


@cache
def _scratch_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="maskloop-")


def _check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise MaskloopError(f"{path} has more than {limit:,} bytes; export it in parts.")
