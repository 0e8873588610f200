"""Names of files, classes and splits as other machines and tools wrote them, and names safe to write."""

import re
import unicodedata
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from maskloop_core.dataset import Split
from maskloop_core.errors import MaskloopError

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-(?=.)")
_CONTROL = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_STEM_BYTES = 200
_SPLIT_WORDS = {
    "train": Split.TRAIN,
    "training": Split.TRAIN,
    "val": Split.VAL,
    "valid": Split.VAL,
    "validation": Split.VAL,
    "test": Split.TEST,
    "testing": Split.TEST,
}


def reference_path(reference: str) -> PurePosixPath:
    """Return the path within a reference to an image: a URL, a task's value, or a path of any system."""
    if "://" in reference or reference.startswith(("/data/", "/storage-data/")):
        url = urlsplit(reference)
        query = parse_qs(url.query)
        reference = (query.get("d") or query.get("filepath") or [unquote(url.path)])[0]
    return PurePosixPath(reference.replace("\\", "/"))


def without_upload_prefix(name: str) -> str:
    return _UPLOAD_PREFIX.sub("", name)


def original_name(reference: str) -> str:
    """Return the file name that a task's image had before Label Studio took it in."""
    path = reference_path(reference)
    return without_upload_prefix(path.name) if "upload" in path.parts else path.name


def folded(name: str) -> str:
    """Return what is left of a name on a file system that ignores case and Unicode composition."""
    return unicodedata.normalize("NFC", name).casefold()


def class_name(stated: object) -> str:
    """Tidy a class's name, so that stray spaces or another keyboard's accents do not make a second class."""
    name = unicodedata.normalize("NFC", str(stated)).strip() if isinstance(stated, str | int) else ""
    if not name or _CONTROL.search(name):
        raise MaskloopError(f"{stated!r:.60} is not a class name; give one line of text")
    return name


def split_named_by(name: str) -> Split | None:
    """Read a split from a name such as `valid` or `instances_train2017`."""
    named = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


def split_of_folder(name: str) -> Split | None:
    """Read a split from a folder's whole name, such as `val2017`. A `field test` is no test split."""
    return _SPLIT_WORDS.get(name.lower().rstrip("0123456789"))


class UniqueNames:
    """Hands out portable file names whose stems differ, since a label file is named by its image's stem."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str) -> str:
        path = PurePosixPath(_UNSAFE.sub("_", name).strip(". ") or "image")
        stem = path.stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip()
        stem = unique = f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem
        while folded(unique) in self._uses:
            self._uses[folded(stem)] += 1
            unique = f"{stem}-{self._uses[folded(stem)]}"
        self._uses[folded(unique)] = 1
        return unique + path.suffix
