"""Renaming and merging a project's classes.

The labelling config records each change, as a label's `formerly` attribute. Whatever still bears an old name,
such as an open editor or an import, is read under the new one, so the change is complete once that is saved.
"""

import json
from collections.abc import Sequence
from xml.etree import ElementTree

from maskloop.studio.api import Json
from maskloop.studio.exporting import open_ledger
from maskloop.studio.predictions import rewrite_prediction
from maskloop.studio.project import StudioProject
from maskloop.studio.project_settings import change_settings
from maskloop.studio.tasks import where
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import FORMERLY, LabelConfig, former_names, parse_config
from maskloop_core.names import class_name


def change_classes(
    project: StudioProject, workspace: Workspace, old: Sequence[str], new: str, *, merge: bool
) -> int:
    """Give the objects of the `old` classes the name `new`, and count them. Safe to repeat."""
    settings = project.settings()
    before = settings.config
    _check(project, before, old, new, merge)
    xml = with_classes_renamed(settings.label_config, old, new)
    change_settings(project.studio, project.key.id, label_config=xml)
    with open_ledger(workspace, project.key) as ledger:
        for name in old:
            is_first_time = before.current_name(name) == name
            if new not in ledger.classes or (is_first_time and not merge):
                ledger.rename_class(name, new)
    after = parse_config(xml)
    stored = {before.stored_name(name): after.stored_name(new) for name in old}
    changed = sum(_rename_in_annotations(project, *pair) for pair in stored.items() if pair[0] != pair[1])
    _rename_in_drafts(project, stored)
    _rename_in_predictions(project, stored)
    return changed


def with_classes_renamed(xml: str, old: Sequence[str], new: str) -> str:
    """Return the config with one label for all these classes, which keeps the colour and key of `new`."""
    parse_config(xml)  # refuses whatever is unsafe to parse
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    root = ElementTree.fromstring(xml.strip(), parser)
    for parent in list(root.iter()):
        tags = [tag for tag in parent if str(tag.tag).lower() == "label"]
        labels = [tag for tag in tags if tag.get("value") in (*old, new)]
        for tag in tags:  # a name that was used twice belongs to its latest heir
            if tag not in labels and FORMERLY in tag.attrib:
                _set_former_names(tag, [name for name in former_names(tag.attrib) if name not in (*old, new)])
        if not labels:
            continue
        names = [*(name for tag in labels for name in former_names(tag.attrib)), *old]
        kept, *merged = sorted(labels, key=lambda tag: tag.get("value") != new)
        for tag in merged:
            names += [tag.attrib["alias"]] if tag.get("alias") else []
            parent.remove(tag)
        kept.set("value", new)
        _set_former_names(kept, [name for name in dict.fromkeys(names) if name != new])
    return ElementTree.tostring(root, encoding="unicode")


def _set_former_names(label: ElementTree.Element, names: list[str]) -> None:
    label.set(FORMERLY, json.dumps(names, ensure_ascii=False))


def _check(project: StudioProject, config: LabelConfig, old: Sequence[str], new: str, merge: bool) -> None:
    if not old:
        raise MaskloopError(f"Name at least one other class to merge into {new!r}.")
    if class_name(new) != new or "$" in new or new in old:
        raise MaskloopError(f"A class cannot become {new!r}; give another name, without $ or outer spaces.")
    classes = f"Its classes are {', '.join(config.classes)}."
    if unlisted := [name for name in old if config.current_name(name) not in (*config.classes, new)]:
        used = {each.label for task in project.labels(config) for s in task.samples for each in s.instances}
        if unknown := [name for name in unlisted if name not in used]:
            raise MaskloopError(f"Project {project.key.id} has no class {unknown[0]!r}. {classes}")
    if elsewhere := [name for name in old if config.current_name(name) not in (name, new)]:
        raise MaskloopError(
            f"{elsewhere[0]!r} is now called {config.current_name(elsewhere[0])!r}. {classes}"
        )
    if not {*old, new} & set(config.classes):
        raise MaskloopError(f"Project {project.key.id} has no class {new!r} to take these objects. {classes}")
    if not merge and {*old, new} <= set(config.classes):
        raise MaskloopError(
            f"{new!r} is a class already. To make one class of the two, which cannot be undone, use "
            "`maskloop classes merge`."
        )


def _rename_in_annotations(project: StudioProject, old: str, new: str) -> int:
    """The SDK lacks both routes. Unlike an update of each annotation, this keeps their times and authors."""
    body = {"project": project.key.id, "old_label": [old], "new_label": [new]}
    changed = project.studio.request("POST", "/api/labels/bulk", json=body)["annotations_updated"]
    # Or Label Studio's settings page would refuse the config, for lack of the old name.
    project.studio.request("POST", f"/api/projects/{project.key.id}/summary/reset/")
    return changed


def _rename_in_drafts(project: StudioProject, names: dict[str, str]) -> None:
    """The editor shows a region of an unknown class without a name. The SDK lacks both routes."""
    for task in list(project.tasks.find_all(where("draft_exists", "equal", True), fields="id")):
        for draft in project.studio.request("GET", f"/api/tasks/{task['id']}/drafts"):
            results = [_renamed(result, names) for result in draft["result"]]
            if results != draft["result"]:
                project.studio.request("PATCH", f"/api/drafts/{draft['id']}/", json={"result": results})


def _rename_in_predictions(project: StudioProject, names: dict[str, str]) -> None:
    predicted = project.tasks.find_all(where("total_predictions", "greater", 0), fields="id")
    for task in project.tasks.read([task["id"] for task in predicted]):
        for prediction in task["predictions"]:
            results = [_renamed(result, names) for result in prediction["result"]]
            if results != prediction["result"]:
                rewrite_prediction(project.studio, prediction["id"], {"task": task["id"], "result": results})


def _renamed(result: Json, names: dict[str, str]) -> Json:
    kind = result.get("type", "")
    if not kind.endswith("labels") or not (labels := result.get("value", {}).get(kind)):
        return result
    return result | {"value": result["value"] | {kind: [names.get(name, name) for name in labels]}}
