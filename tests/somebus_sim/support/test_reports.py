"""The frame that all reports share."""

import warnings

import numpy as np
import pandas as pd
import pytest

from helpers.browser import Report, open_browser, phone
from somebus_sim import Design, simulate
from somebus_sim.experiments import write_servers
from somebus_sim.support.errors import SomebusWarning, held_warnings, recording_warnings, warn
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.cells import exact_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.running.runner import Runner

SUMMARY = {"question": "Why?", "finding": "It runs.", "caveat": "Slowly.", "trust": "Fully."}


def new_page(settings=None, terms=None):
    page = Page("A title", settings or {}, terms)
    page.summarize(**SUMMARY)
    return page


@pytest.fixture
def written(tmp_path):
    """Write a page, and return its file."""

    @recording_warnings()
    def write(page):
        path = tmp_path / "report.html"
        path.write_text(page.render(), encoding="utf-8")
        return path

    return write


def test_a_crowded_page_with_any_names_is_whole_everywhere(open_page, written):
    name = "模拟 कार्य \x01\x1b[2J --> $x^$ \u202e\ud800 <b> " + "W" * 70
    shown = r"模拟 कार्य \x01\x1b[2J --> $x^$ \u202e\ud800 <b> " + "W" * 70
    names = [f"_{number} {name}" for number in range(30)]
    page = new_page({"name": name})
    with warnings.catch_warnings(action="error"):
        chart, axes = figures.panels([name, name, name])
        for number, style in enumerate(figures.styles(names).values()):
            style.line(axes[0], [1, 1e9], [number, 1e7 * number])
        axes[0].set(xlabel=name, ylabel=name, xscale="log")
        axes[1].set_xticks([0.5], ["模拟 $x^$ <b>"])
        axes[2].plot([1.00001e-9, 1.00009e-9], [0, 1])  # its ticks are long
        page.figure(chart, name)
    page.figure(bars(pd.Series([-3, 1e9, np.nan], pd.Index(names[:3], object)), name), name)
    table = pd.DataFrame(np.full((2, 30), -888888.0), columns=pd.Index(names, object))
    table.insert(0, "Name", pd.Series(names[:2], dtype=object))
    page.table(table, name, best=[0])
    page.table(pd.DataFrame(np.full((2, 40), 888888), columns=map(str, range(40))), name, best=[0])

    report = open_page(written(page))
    assert "b" not in report.tags
    assert report.texts("panel-title") == [shown] * 4
    assert "模拟 $x^$ <b>" in report.text
    assert report.legend == [f"_{number} {shown}" for number in range(30)]


def test_every_name_has_a_style_of_its_own():
    styles = figures.styles(map(str, range(250))).values()
    assert len({(each.colour, each.dashes, each.marker) for each in styles}) == 250
    first_few = list(styles)[:28]  # these differ even where a line has no markers
    assert len({(each.colour, each.dashes) for each in first_few}) == 28


def test_panels_stack_on_a_phone_and_the_keyboard_scrolls_a_table(written):
    page = new_page()
    page.figure(figures.panels(["a", "b"])[0], "Two panels.")
    page.table(pd.DataFrame(np.ones((2, 30))), "A wide table.")
    with open_browser() as browser, phone(browser, "file:") as window:
        window.goto(written(page).as_uri())
        first, second = (each.bounding_box() for each in window.locator(".panel").all())
        assert second["y"] >= first["y"] + first["height"]
        window.keyboard.press("Tab")
        table = window.locator(".scroll:focus")
        assert table.evaluate("table => getComputedStyle(table).outlineWidth") == "3px"
        with window.expect_console_message():
            table.evaluate("table => table.onscroll = () => console.log('scrolled')")
            window.keyboard.press("ArrowRight")


@pytest.mark.parametrize("part", SUMMARY)
def test_a_page_needs_its_whole_summary(part, written):
    page = Page("A title", {})
    page.summarize(**SUMMARY | {part: ""})
    with pytest.raises(ValueError, match="needs a question"):
        written(page)


def test_settings_are_in_words(written):
    settings = {"ranges": {}, "where": [], "at": None, "is_noisy": True, "set": {"load": [0.4996]}}
    report = Report(written(new_page(settings)))
    texts = ["".join(text).strip() for tag, _, text in report.elements if tag in ("dt", "dd")]
    assert texts[:-2] == ["Is noisy", "yes", "Set", "load: 0.4996"]


def test_a_term_is_explained_once_where_it_is_first_used(written):
    page = new_page(terms={"knee": "where it bends.", "unused": "never shown."})
    page.paragraph("Kneel first.")
    page.table(pd.DataFrame({"Knees": [1], "RMSE": [2]}), "Second.")
    page.paragraph("Third, the knee again.")
    text = Report(written(page)).text
    assert text.index("Second.") < text.index("where it bends.") < text.index("Third")
    assert text.count("where it bends.") == text.count("root mean squared") == 1
    assert "never shown" not in text


def test_numbers_do_not_round_to_what_they_are_not():
    fractions = [0, 1e-5, 0.025, 0.344, 0.996, 0.99999, 1]
    texts = ["0%", "<0.1%", "2.5%", "34%", "99.6%", ">99.9%", "100%"]
    assert [percent_text(each) for each in fractions] == texts
    assert [exact_text(each) for each in (0.49996, 0.1 + 0.2, 4096.0)] == ["0.49996", "0.3", "4096"]


def test_a_result_has_a_true_minus_sign_and_an_input_stays_as_typed(written):
    page = new_page()
    page.table(pd.DataFrame({"Offset": [-2], "Change": [-0.25]}), "Runs.", exact=["Offset"])
    assert Report(written(page)).texts("number")[2:] == ["-2", "−0.250"]


def test_bars_are_as_long_as_their_values():
    panel = bars(pd.Series({"loss": -1.0, "gain": 3.0}))
    spans = [lines[0].bars[0] for _, lines in panel.groups]
    assert [(span.left, span.width) for span in spans] == [(0, 25), (25, 75)]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_warnings_of_workers_reach_the_user_and_the_page(workers, written):
    with recording_warnings(), pytest.warns(SomebusWarning) as issued:
        Runner(workers).map(warn, ["task 1 is odd", "task 2 is odd"], "Working")
        path = written(new_page())
    assert sorted(str(each.message) for each in issued) == ["task 1 is odd", "task 2 is odd"]
    assert sorted(Report(path).texts("warning")) == ["task 1 is odd.", "task 2 is odd."]


@pytest.mark.filterwarnings("ignore")
def test_a_page_has_the_warnings_of_its_own_run_whatever_the_filters(written):
    with recording_warnings():
        warn("of an earlier run")
    with recording_warnings():
        for number in [0, *range(9)]:
            warn(f"number {number}")
        with held_warnings():
            warn("of an inner step")
        path = written(new_page())
    assert Report(path).texts("warning") == [f"number {number}." for number in range(9)]


def test_a_result_keeps_its_warnings_for_a_later_report(tmp_path):
    with pytest.warns(SomebusWarning) as issued:
        result = simulate(Design(nodes=16, threads=8, t_over_r=2), cycles=8000, warmup=0)
    write_servers(result, tmp_path)
    shown = Report(tmp_path / "report.html").texts("warning")
    assert shown == [f"{each.message}." for each in issued]


def test_the_command_lines_own_warnings_are_on_the_page_with_their_flags(somebus, tmp_path):
    design = ["--nodes", 4, "--mode", "open", "--load", 0.1, "--threads", 2, "--receive-limit", 1]
    outcome = somebus("simulate", *design, "--topology", "mesh", "--out", "s")
    shown = Report(tmp_path / "s/report.html").texts("warning")
    assert shown == [f"{line.removeprefix('warning: ')}." for line in outcome.err.splitlines()]
    assert any("--threads" in text for text in shown)
    assert any(text.startswith("--receive-limit") for text in shown)
