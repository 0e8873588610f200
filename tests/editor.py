"""Label Studio's editor in headless Chromium, worked with the mouse and keys as a labeller would."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from maskloop.studio.addon import SCRIPTS_ROUTE
from maskloop.studio.addon.links import label_url

GESTURE_REQUESTS = "**/interactive-annotating?gesture"
_PATIENCE_MS = 120_000
_ANNOTATION = "Htx.annotationStore.selected"
_IMAGE = f"{_ANNOTATION}?.names.get('image')"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# By Label Studio's own transforms, so that a fault in the add-on's cannot cancel out.
_ON_SCREEN = f"""([x, y]) => {{
    const image = {_IMAGE}, frame = image.stageRef.content.getBoundingClientRect();
    const [left, top] = image.zoomOriginalCoords([x * image.stageZoom, y * image.stageZoom]);
    return [frame.left + left, frame.top + top];
}}"""

expect.set_options(timeout=_PATIENCE_MS)


@contextmanager
def start_browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        yield browser
        browser.close()


def new_page(browser):
    """Open a page in a fresh profile."""
    page = browser.new_page(viewport={"width": 1400, "height": 950})
    page.set_default_timeout(_PATIENCE_MS)
    return page


class Editor:
    """The editor with the add-on. Positions are pixels of the image, and each gesture awaits its answer."""

    ready = "window.maskloop?.isReady"

    def __init__(self, page, up):
        self.page, self.up = page, up

    def open(self, project_id):
        self.follow(label_url(self.up.label_studio_url, self.up.api_key, project_id))

    def follow(self, url):
        self.loading_task(lambda: self.page.goto(url))

    def reload(self):
        """Reload once the draft is saved."""
        self.save_draft()
        self.loading_task(self.page.reload)

    def save_draft(self):
        """Spare the five seconds after which the editor would."""
        self.page.wait_for_function(f"!{_ANNOTATION}.isDraftSaving")
        self.page.evaluate(f"async () => {{ await {_ANNOTATION}.saveDraft() }}")

    def choose_class(self, name):
        self.page.locator(".lsf-label__text").get_by_text(name, exact=True).click()

    def point_at(self, xy, steps=1):
        self.page.mouse.move(*self.on_screen(xy), steps=steps)

    def press(self, *keys, over=None):
        """Press keys with the pointer over a pixel, or else off the image."""
        self.point_at(over) if over else self.page.mouse.move(700, 20)
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def click(self, xy, *modifiers):
        with self.answered(), self.holding(*modifiers):
            self.page.mouse.click(*self.on_screen(xy))

    def drag(self, xyxy, *modifiers):
        with self.answered(), self.holding(*modifiers):
            self.stroke(xyxy)

    def stroke(self, xyxy):
        self.point_at(xyxy[:2])
        self.page.mouse.down()
        self.point_at(xyxy[2:], steps=3)
        self.page.mouse.up()

    def submit(self):
        """Return the results that Label Studio has stored."""
        task_id = self.task["id"]
        self.loading_task(self.page.get_by_test_id("bottombar-submit-button").click)
        return self.stored(task_id)

    def stored(self, task_id):
        headers = {"Authorization": f"Token {self.up.api_key}"}
        url = f"{self.up.label_studio_url}/api/tasks/{task_id}/annotations/"
        (annotation,) = self.page.request.get(url, headers=headers).json()
        return annotation["result"]

    def skip(self):
        self.loading_task(self.page.get_by_test_id("bottombar-skip-button").click)

    def instructions(self):
        """Open the project's instructions."""
        self.page.get_by_role("button", name="Instructions").click()
        return self.page.get_by_text("Labelling with maskloop").locator("..")

    def regions(self):
        """Return the editor's regions as it would submit them."""
        return self.page.evaluate(f"{_ANNOTATION}.serializeAnnotation()")

    def drawn_ids(self):
        """Return the ids of the polygons and bitmasks on the canvas."""
        groups = f"{_IMAGE}.stageRef.find('Group')"
        names = self.page.evaluate(
            f"{groups}.map(each => each.name() === 'bitmask' ? each.id() + '#' : each.name())"
        )
        return {name.partition("#")[0] for name in names if "#" in name}

    def lit_class(self):
        return self.page.locator(".lsf-label_selected .lsf-label__text").inner_text()

    def on_screen(self, xy):
        return self.page.evaluate(_ON_SCREEN, [float(each) for each in xy])

    def settle(self):
        self.page.wait_for_function("!window.maskloop?.isBusy")

    @contextmanager
    def answered(self):
        yield
        self.settle()

    @contextmanager
    def holding(self, *keys):
        for key in keys:
            self.page.keyboard.down(key)
        yield
        for key in keys:
            self.page.keyboard.up(key)

    def loading_task(self, action):
        """Do something that opens the next task, and wait for it. `task` is None once there is no other."""
        with self.page.expect_response(lambda response: "id=next_task" in response.url) as loaded:
            action()
        self.task = loaded.value.json() if loaded.value.ok else None
        if self.task:
            is_open = "window.Htx?.task?.id === id && !Htx.isLoading && !Htx.isSubmitting"
            is_shown = f"{_IMAGE}?.imageIsLoaded && {self.ready}"
            self.page.wait_for_function(f"id => {is_open} && {is_shown}", arg=self.task["id"])


class StockEditor(Editor):
    """The editor as it is in a Label Studio that does not load the add-on."""

    ready = "document.querySelector('.konvajs-content')"

    def __init__(self, page, up):
        super().__init__(page, up)
        page.route(f"**{SCRIPTS_ROUTE}*", lambda route: route.abort())

    def switch_on_auto_annotation(self):
        self.page.get_by_text("Auto-Annotation", exact=True).click()

    def accept(self):
        self.page.get_by_test_id("bottombar-accept-suggestions-button").click()

    def reject(self):
        self.page.get_by_test_id("bottombar-reject-suggestions-button").click()

    def settle(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        self.page.wait_for_function("!Htx.awaitingSuggestions")

    @contextmanager
    def answered(self):
        with self.page.expect_response(lambda response: "interactive-annotating" in response.url):
            yield
        self.settle()
