"""Read a report's content, and also open it in a real browser where one is installed."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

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
_FIND_FAULTS = Path(__file__).with_name("report_faults.js").read_text("utf-8")
# Each view's width in pixels, and its medium. A4 leaves 180 mm between its margins.
_VIEWS = {"phone": (390, "screen"), "desk": (1200, "screen"), "paper": (680, "print")}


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

    @property
    def legend(self):
        """The names in the legends of all charts."""
        return self.texts("legend-name")

    def texts(self, kind, offset=0):
        """Return the text of each element of this class, or of the one `offset` places on."""
        places = [n for n, (_, each, _) in enumerate(self.elements) if each.get("class") == kind]
        return ["".join(self.elements[n + offset][2]).strip() for n in places]


def check_in_browser(path):
    with open_browser() as browser:
        assert faults_of_report(browser, path) == []


def faults_of_report(browser, path):
    """Return what is cut, too small or too faint on a phone, a desk and a sheet of A4."""
    faults = []
    with phone(browser, "file:", color_scheme="dark") as page:
        page.on("console", lambda message: faults.append(message.text))
        page.goto(path.resolve().as_uri())
        for view, (width, media) in _VIEWS.items():
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            faults += [f"{view}: {fault}" for fault in page.evaluate(_FIND_FAULTS)]
    return faults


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
