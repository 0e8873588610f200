"""A painted field whose plants are known, and projects in which a browser labels it."""

from contextlib import contextmanager

from PIL import Image

from maskloop.studio.connect import find_webhook, split_credentials
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance
from maskloop_core.geometry.mask import Window
from maskloop_core.label_studio.config import parse_config
from maskloop_core.label_studio.regions import Kind, find_regions
from maskloop_core.label_studio.results import instance_to_results, read_annotation
from tests.rasters import disc, paint

SIZE_HW = (480, 640)
CLASSES = ("crop", "weed")
CONFIG = label_config(CLASSES)

A_XY, B_XY, C_XY, LEAF_XY, OTHER_LEAF_XY = (100, 100), (190, 100), (480, 130), (300, 340), (356, 340)
SOIL_XY = (560, 420)
A, B, C = (disc(*xy, 36).mask for xy in (A_XY, B_XY, C_XY))
LEAF, OTHER_LEAF = (disc(*xy, 20).mask for xy in (LEAF_XY, OTHER_LEAF_XY))
MOST_OF_C, REST_OF_C_XY = C.clipped(Window(0, 0, 488, 480)), (503, 130)


def save_field(path):
    plants = [Instance("", mask) for mask in (A, B, C, LEAF, OTHER_LEAF)]
    Image.fromarray(paint(SIZE_HW, plants)).save(path, quality=95)
    return path


def as_results(regions, config=CONFIG, size_hw=SIZE_HW):
    """Take regions as {id: (class, mask)}."""
    return [
        result
        for id, region in regions.items()
        for result in instance_to_results(Instance(*region), parse_config(config), size_hw, region_id=id)
    ]


def objects_in(results, size_hw=SIZE_HW):
    """Return {id: (class, mask)}, of results that must hold no prompt."""
    regions = find_regions(results)
    assert all(region.kind is Kind.OUTLINE for region in regions)
    return {region.result["id"]: (region.label, region.mask(size_hw)) for region in regions}


def assert_holds(results, *expected, size_hw=SIZE_HW, **by_id):
    """The results are these (class, mask) pairs and nothing else. The named ones have that id."""
    found = objects_in(results, size_hw)
    assert len(found) == len(expected) + len(by_id), {id: label for id, (label, _) in found.items()}
    for id, (label, mask) in [*by_id.items(), *((None, each) for each in expected)]:
        id = id or max(found, key=lambda id, mask=mask: found[id][1].iou(mask))
        assert (found[id][0], found[id][1].iou(mask) > 0.85) == (label, True), found[id][1].iou(mask)
        del found[id]
    assert not read_annotation(results, size_hw)[1] or None in (label for label, _ in expected)


class Stream:
    """A project's label stream, which is fed one task at a time so that its page loads only once."""

    def __init__(self, editor, project_id, config):
        self.editor, self.project_id, self.config = editor, project_id, config
        self._studio = editor.up.studio

    @contextmanager
    def task(self, image, prelabels=(), **regions):
        """Open an image, pre-labelled with raw results and with regions as `as_results` takes them."""
        (task_id,) = self.editor.up.upload(self.project_id, image)
        prediction = {"result": [*as_results(regions, self.config), *prelabels], "model_version": "given"}
        self._studio.request("POST", "/api/predictions/", json=prediction | {"task": task_id})
        self._studio.request("PATCH", f"/api/projects/{self.project_id}/", json={"model_version": "given"})
        page = self.editor.page
        try:
            if f"/projects/{self.project_id}/" in page.url:
                page.evaluate("localStorage.removeItem('maskloop:class')")
                self.editor.loading_task(lambda: page.evaluate("dataManager.lsf.loadTask()"))
            else:
                self.editor.open(self.project_id)
            yield self.editor
        finally:
            page.evaluate("Htx.annotationStore.selected?.pauseAutosave()")
            self._studio.request("DELETE", f"/api/tasks/{task_id}/")


@contextmanager
def label_stream(editor, config=CONFIG):
    up = editor.up
    with up.project(config, connected=True) as project_id:
        webhook = find_webhook(up.studio, project_id, split_credentials(up.backend_url)[0])
        up.studio.request("DELETE", f"/api/webhooks/{webhook.id}/")  # so that no Submit starts a round
        yield Stream(editor, project_id, config)
        editor.page.close()
