"""Read a report's content, and also open it in a real browser where one is installed."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
_NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


class Report(HTMLParser):
    """The elements of a page in their order, each as its tag, attributes and own text."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(path.read_text(encoding="utf-8"))
        self.tags = [tag for tag, _, _ in self.elements]
        self.text = " ".join("".join(text) for _, _, text in self.elements)
        classes = [each.get("class", "") for _, each, _ in self.elements]
        self.pictures = [name for name in classes if name.startswith("panels ")]

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs), []))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2].append(data)

    def texts(self, kind, offset=0):
        """Return the text of each element of this class, or of the one `offset` places on."""
        places = [n for n, (_, each, _) in enumerate(self.elements) if each.get("class") == kind]
        return ["".join(self.elements[n + offset][2]).strip() for n in places]


def check_in_browser(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_NO_NETWORK)
        page, faults = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or faults.append(r.url))
        page.goto(path.resolve().as_uri())
        assert not faults
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        browser.close()


@contextmanager
def open_browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_NO_NETWORK)
        yield browser
        browser.close()


@contextmanager
def phone(browser, origin, **options):
    """A phone of its own. Its page may raise no error or dialog, and ask nobody but `origin`."""
    faults = []

    def check(request):
        if not request.url.startswith(("data:", origin)):
            faults.append(request.url)

    size = {"width": 390, "height": 700}
    with browser.new_context(viewport=size, has_touch=True, **options) as context:
        context.on("weberror", lambda problem: faults.append(problem.error))
        context.on("dialog", lambda dialog: faults.append(dialog.message))
        context.on("request", check)
        yield context.new_page()
    assert not faults


@pytest.fixture
def open_page():
    """Return a report's content, after checking what holds for every report."""

    def visit(path):
        report = Report(path)
        assert "script" not in report.tags
        for part in ("question", "finding", "caveat", "trust"):
            assert report.texts(part)[0].endswith((".", "?"))
        if CHROMIUM:
            check_in_browser(path)
        return report

    return visit
