"""Choosing the field that holds the class, in formats that let people invent their own."""

from collections.abc import Mapping, Sequence
from typing import Any

from maskloop_core.errors import MaskloopError

Fields = Mapping[str, Any]

ONE_CLASS = "none"
_USUAL_NAMES = ("class", "label", "class_name", "classname", "category", "species")
_LOOSE_NAMES = ("name", "type")


def choose_class_field(objects: Sequence[Fields], requested: str | None, where: str) -> str | None:
    """Return the field's name, or None if all objects are of one class. Where it is unclear, ask."""
    names = {name.strip().lower(): name for fields in objects for name in fields}
    if requested:
        if requested.lower() not in (*names, ONE_CLASS):
            listed = ", ".join(names.values()) or "none at all"
            raise MaskloopError(f"{where} has no field {requested!r}; its fields are: {listed}.")
        return names.get(requested.lower())
    if usual := next((names[name] for name in _USUAL_NAMES if name in names), None):
        return usual
    candidates = [name for name in names.values() if _could_be_classes(name, objects)]
    if len(candidates) == 1 and candidates[0].lower() in _LOOSE_NAMES:
        return candidates[0]
    if unclear := [name for name in candidates if len({fields.get(name) for fields in objects} - {None}) > 1]:
        raise MaskloopError(
            f"{where} does not say which field holds the class ({', '.join(unclear)}); "
            f"give --class-field {unclear[0]}, or --class-field {ONE_CLASS} if there is one class."
        )
    return None


def _could_be_classes(name: str, objects: Sequence[Fields]) -> bool:
    """Identifiers and remarks differ from object to object, and most numbers are measurements."""
    values = [fields[name] for fields in objects if name in fields]
    is_text = all(isinstance(value, str) for value in values)
    is_named_so = any(word in name.lower() for word in ("class", "label", "cat", "type"))
    repeats = len(set(values)) <= max(3, len(values) / 2)
    return (is_text or is_named_so) and repeats and 2 * len(values) >= len(objects)
