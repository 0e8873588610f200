"""Label Studio's editor in headless Chromium, worked as the project's instructions describe."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def browser_page():
    """Open a page in a fresh profile."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 950})
        page.set_default_timeout(120_000)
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
