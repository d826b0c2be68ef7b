"""Pages in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

_NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        pytest.skip("no chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_NO_NETWORK)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Open a report, and check what holds for every page."""

    def visit(path):
        page, faults = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or faults.append(r.url))
        page.goto(path.resolve().as_uri())
        assert not faults
        assert page.evaluate("[...document.images].every(i => i.naturalWidth > 100 && i.alt)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("script").count() == 0
        return page

    return visit
