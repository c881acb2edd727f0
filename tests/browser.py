"""Pages in a real Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium"), reason="chromium is not on the PATH"
)


@contextmanager
def quiet_page(file):
    """The open page, which must fit a desktop and a phone, fetch nothing, and log nothing."""
    address, requests, faults = file.as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(address)
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page
        browser.close()
    assert (requests, faults) == ([address], [])
