"""Label Studio's editor in headless Chromium, worked as the project's instructions describe."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_PATIENCE_MS = 120_000
_IMAGE = "Htx.annotationStore.selected?.names.get('image')"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def browser_page():
    """Open a page in a fresh profile."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 950})
        page.set_default_timeout(_PATIENCE_MS)
        yield page
        browser.close()


class Editor:
    def __init__(self, page, up):
        self.page = page
        self._url = up.label_studio_url
        page.goto(f"{self._url}/user/login/")
        page.fill("#email", up.email)
        page.fill("#password", up.password)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "login" not in url)

    def open_label_stream(self, project_id):
        """Start labelling, and return the text of the instructions that the project shows first."""
        self.page.goto(f"{self._url}/projects/{project_id}/data")
        self._loading_task(self.page.get_by_role("button", name="Label All Tasks").click)
        shown = self.page.get_by_text("Labelling with maskloop").locator("..").inner_text()
        self.page.get_by_label("Close modal").click()
        self.page.get_by_text("Labelling with maskloop").wait_for(state="hidden")
        return shown

    def switch_on_auto_annotation(self):
        self.page.get_by_text("Auto-Annotation").click()

    def choose_class(self, name):
        self.page.locator(".lsf-label__text").get_by_text(name, exact=True).click()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.page.wait_for_timeout(150)

    def click(self, xy, *modifiers):
        """Click a pixel of the image, and return the backend's regions."""
        with self._answer() as regions:
            for key in modifiers:
                self.page.keyboard.down(key)
            self.page.mouse.click(*self._on_screen(*xy))
            for key in modifiers:
                self.page.keyboard.up(key)
        return regions

    def drag(self, box_xyxy):
        with self._answer() as regions:
            self.page.mouse.move(*self._on_screen(*box_xyxy[:2]))
            self.page.mouse.down()
            self.page.mouse.move(*self._on_screen(*box_xyxy[2:]), steps=4)
            self.page.mouse.up()
        return regions

    def accept(self):
        self.page.get_by_test_id("bottombar-accept-suggestions-button").click()

    def submit(self):
        self._loading_task(self.page.get_by_test_id("bottombar-submit-button").click)

    def skip(self):
        self._loading_task(self.page.get_by_test_id("bottombar-skip-button").click)

    def follow_link_in_instructions(self):
        self.page.get_by_role("button", name="Instructions").click()
        self.page.get_by_role("link", name="See progress").click()

    def regions(self):
        """Return the editor's regions as it would submit them."""
        return self.page.evaluate("Htx.annotationStore.selected.serializeAnnotation()")

    def _loading_task(self, action):
        with self.page.expect_response(lambda response: "id=next_task" in response.url) as loaded:
            action()
        self.task = loaded.value.json()
        self.page.wait_for_function(
            f"id => window.Htx?.task?.id === id && {_IMAGE}.imageIsLoaded",
            arg=self.task["id"],
        )
        self.page.locator(".konvajs-content").wait_for()

    @contextmanager
    def _answer(self):
        regions = []
        with self.page.expect_response(lambda response: "interactive-annotating" in response.url) as answer:
            yield regions
        regions += answer.value.json()["data"]["result"]
        self.page.wait_for_timeout(300)  # the editor draws the answer a moment after it arrives

    def _on_screen(self, x, y):
        frame = self.page.locator(".konvajs-content").bounding_box()
        scale = self.page.evaluate(f"{_IMAGE}.stageZoom")
        return frame["x"] + x * scale, frame["y"] + y * scale
