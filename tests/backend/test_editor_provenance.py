"""What Label Studio's real editor does to pre-labels that a person leaves alone, and to one they drag."""

import pytest

from maskloop.studio.classes import with_classes_renamed
from maskloop.studio.predictions import as_prediction, store_predictions
from maskloop.studio.tasks import Tasks
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Provenance
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.tasks import with_labels
from tests.backend.payloads import centre
from tests.editor import StockEditor, new_page


@pytest.mark.parametrize("shape", ["polygon", "bitmask", "brush"])
def test_only_the_prelabels_that_were_left_alone_are_approved(up, browser, demo, shape):
    sample, version = demo.samples[0], "maskloop-round-1"
    xml = with_classes_renamed(label_config(["orange", "lemon"], shape), ["lemon"], "lime")
    config, (height, width) = parse_config(xml), sample.size_hw
    offered = as_prediction({None: (sample.size_hw, sample.instances[:2])}, config, version)
    with up.project(xml) as project_id, new_page(browser) as page:
        (task_id,) = up.upload(project_id, sample.path)
        store_predictions(Tasks(up.studio, project_id), {task_id: offered})
        up.studio.request("PATCH", f"/api/projects/{project_id}/", json={"model_version": version})
        editor = StockEditor(page, up)
        editor.open(project_id)
        if shape == "polygon":
            x, y = offered["result"][0]["value"]["points"][0]
            x, y = x * width / 100, y * height / 100
            page.mouse.click(*editor.on_screen(centre(sample.instances[0])))
            editor.settle()
            editor.stroke((x, y, x - 15, y - 15))
        editor.submit()
        instances = with_labels(sample, next(up.studio.tasks(project_id, [task_id])), None, config).instances
    first = Provenance.DRAWN if shape == "polygon" else Provenance.APPROVED
    assert [(each.label, each.provenance) for each in instances] == [
        ("orange", first),
        ("lime", Provenance.APPROVED),
    ]
