"""The frame of every report: a self-contained HTML page that opens with its answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from somebus_sim import __version__
from somebus_sim.support.errors import warnings_of_run
from somebus_sim.support.reports import drawing
from somebus_sim.support.reports.bars import BarPanel
from somebus_sim.support.reports.cells import Table, setting_text
from somebus_sim.support.reports.figures import Chart
from somebus_sim.support.reports.terms import TERMS, Glossary
from somebus_sim.support.text import visible

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_WARNINGS_IN_OPENING = 4  # more would push the first chart out of sight; the rest come at the end


@dataclass(frozen=True)
class _Summary:
    question: str
    finding: str
    caveat: str
    trust: str


@dataclass(frozen=True)
class _DrawnChart:
    panels: list[drawing.Picture | BarPanel] = field(default_factory=list)
    legend: dict[str, Markup] = field(default_factory=dict)

    def words(self) -> list[str]:
        """Return the texts in which a reader may meet a term."""
        texts = list(self.legend)
        for panel in self.panels:
            texts += [panel.title, panel.x_label, panel.y_label]
        return texts


@dataclass
class _Block:
    kind: str
    text: str
    content: Table | _DrawnChart | None = None
    terms: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Section:
    heading: str
    blocks: list[_Block] = field(default_factory=list)


class Page:
    """A report, built block by block. All text is escaped, and the page needs no other file.

    It opens with its `summarize`d answer and the warnings of the run, and ends with the settings.

    Args:
        title: What the report is about.
        settings: What the run was given. Empty ones are left out.
        terms: The meanings of the report's own terms. Each is shown where it is first used.
    """

    def __init__(
        self, title: str, settings: Mapping[str, Any], terms: Mapping[str, str] | None = None
    ) -> None:
        self._title = title
        self._settings = settings
        self._terms = {**TERMS, **(terms or {})}
        self._summary: _Summary | None = None
        self._warnings: list[str] = []
        self._sections = [_Section("")]  # the first is the opening, and has no heading

    def summarize(self, *, question: str, finding: str, caveat: str, trust: str) -> None:
        """Give the page's first lines. Together they should fit a phone's screen: about 100 words.

        Args:
            question: What was asked, and of which data.
            finding: The answer, with its unit.
            caveat: What the answer costs, or leaves out.
            trust: How far to trust it, and on what evidence.
        """
        self._summary = _Summary(question, finding, caveat, trust)

    def warning(self, *texts: str) -> None:
        """Add warnings to those of the present run, which the page lists by itself."""
        self._warnings.extend(texts)

    def heading(self, text: str) -> None:
        """Start a section, which the table of contents will list."""
        self._sections.append(_Section(text))

    def paragraph(self, text: str) -> None:
        """Add a paragraph of plain text."""
        self._add(_Block("paragraph", text))

    def notice(self, text: str) -> None:
        """Add a highlighted caveat that concerns only this section."""
        self._add(_Block("notice", text))

    def table(
        self,
        frame: pd.DataFrame,
        caption: str,
        best: Collection[int] = (),
        *,
        percent: Collection[str] = (),
        exact: Collection[str] = (),
    ) -> None:
        """Add a table, whose first column names the rows.

        Args:
            frame: The table. Its index is not shown.
            caption: What the table shows.
            best: The positions of the rows to highlight.
            percent: The columns that hold fractions, which are shown as percentages.
            exact: The columns that must not be rounded, such as a design's inputs.
        """
        self._add(_Block("table", caption, Table.of(frame, best, percent, exact)))

    def figure(self, chart: Chart | BarPanel | Sequence[Axes | BarPanel], caption: str) -> None:
        """Add a chart from `figures.panels`, a panel of `bars`, or a list of any such panels."""
        if isinstance(chart, Chart):
            chart = chart.axes
        elif isinstance(chart, BarPanel):
            chart = [chart]
        drawn = _DrawnChart()
        for panel in chart:
            if isinstance(panel, BarPanel):
                for name, colour in panel.colours.items():
                    drawn.legend[name] = drawing.area_key(colour)
                drawn.panels.append(panel)
            else:
                drawn.legend.update(drawing.legend(panel))
                drawn.panels.append(drawing.draw(panel, is_alone=len(chart) == 1))
        self._add(_Block("chart", caption, drawn))

    def render(self) -> str:
        """Return the page's HTML. Call it inside `recording_warnings`, at the end of the run."""
        return self._render("page.html", [*self._warnings, *warnings_of_run()])

    def render_for_notebook(self) -> str:
        """Return the page as the output of a notebook's cell, which shows warnings by itself."""
        return self._render("notebook.html", self._warnings)

    def _add(self, block: _Block) -> None:
        self._sections[-1].blocks.append(block)

    def _render(self, template: str, warnings: list[str]) -> str:
        if self._summary is None or not all(astuple(self._summary)):
            raise ValueError("a report needs a question, a finding, a caveat and a word on trust")
        opening, *sections = self._sections
        html = _TEMPLATES.get_template(template).render(
            title=self._title,
            summary=self._summary,
            warnings=list(dict.fromkeys(map(_as_sentence, warnings))),
            warnings_in_opening=_WARNINGS_IN_OPENING,
            opening_terms=self._place_terms(self._summary),
            opening=opening.blocks,
            sections=sections,
            settings=_in_words(self._settings),
            version=__version__,
        )
        return visible(html)

    def _place_terms(self, summary: _Summary) -> dict[str, str]:
        """Give each block the terms that it is the first to use, and return the summary's."""
        glossary = Glossary(self._terms)
        of_summary = glossary.explain(astuple(summary))
        for section in self._sections:
            for block in section.blocks:
                words = [] if block.content is None else block.content.words()
                block.terms = glossary.explain([section.heading, block.text, *words])
        return of_summary


def _as_sentence(warning: str) -> str:
    """End a warning with a full stop. It may begin with a name, so its first letter stays."""
    return warning if warning.endswith((".", "?")) else f"{warning}."


def _in_words(settings: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    for name, value in settings.items():
        words = name.replace("_", " ")
        text = setting_text(value)
        if text:
            texts[words[:1].upper() + words[1:]] = text
    return texts
