"""Requests shaped as Label Studio 1.23 sends them, for the project config of `maskloop up`."""

from maskloop.studio.templates import label_config
from maskloop_core.label_studio.results import read_annotation

CONFIG = label_config(["orange", "lime"])
PROJECT = "7.1798865943"


def point(id, xy, size_hw, label="orange", positive=True, **extra):
    value = {"x": 100 * xy[0] / size_hw[1], "y": 100 * xy[1] / size_hw[0], "width": 0.4}
    return _twice(id, "point", "keypoint", value, label, is_positive=positive, **extra)


def box(id, box_xyxy, size_hw, label="orange", **extra):
    x0, y0, x1, y1 = (100 * edge / side for edge, side in zip(box_xyxy, size_hw[::-1] * 2, strict=True))
    value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
    return _twice(id, "box", "rectangle", value, label, **extra)


def click(image, prompts, *, task_id=1, draft=None, config=CONFIG, project=PROJECT):
    drafts = (
        [{"result": draft, "updated_at": f"2027-01-02T04:59:00.{len(draft):06}Z"}]
        if draft is not None
        else []
    )
    return {
        "tasks": [{"id": task_id, "data": {"image": image}, "drafts": drafts}],
        "project": project,
        "label_config": config,
        "params": {"login": None, "password": None, "context": {"result": prompts}},
    }


def instances_in(response, size_hw, **options):
    assert response.status_code == 200, response.text
    return read_annotation(response.json()["results"][0]["result"], size_hw, **options)[0]


def centre(instance):
    x0, y0, x1, y1 = instance.mask.box_xyxy
    return (x0 + x1) / 2, (y0 + y1) / 2


def _twice(id, control, kind, value, label, **extra):
    shared = {"id": id, "to_name": "image", "origin": "manual", "image_rotation": 0, **extra}
    return [
        {**shared, "from_name": control, "type": kind, "value": value},
        {**shared, "from_name": "label", "type": "labels", "value": {**value, "labels": [label]}},
    ]
