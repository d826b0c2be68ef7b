"""Build a self-contained HTML report."""

import base64
import io
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text

from somebus_sim import __version__
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.text import short_list, visible

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# What Matplotlib's own font can draw.
_LAST_CYRILLIC = 0x52F
_DRAWABLE_SIGNS = "–−…→≤≥"


class Page:
    """An HTML page, built block by block. All text is escaped, and figures are embedded.

    The settings of the run are listed in the footer.
    """

    def __init__(self, title: str, settings: Mapping[str, Any]) -> None:
        self._title = title
        self._settings = {
            name: short_list(value) if isinstance(value, list | tuple) else value
            for name, value in settings.items()
            if value is not None
        }
        self._blocks: list[dict[str, Any]] = []
        self._opening: int | None = None

    def open_with(self, finding: str, figure: Figure, caption: str) -> None:
        """Start the page with its main finding and figure. The table of contents follows them."""
        self._blocks.insert(0, {"kind": "finding", "text": finding})
        self.figure(figure, caption)
        self._opening = len(self._blocks)

    def heading(self, text: str) -> None:
        """Start a section, which the table of contents will list."""
        self._blocks.append({"kind": "heading", "text": text})

    def paragraph(self, text: str) -> None:
        """Add a paragraph of plain text."""
        self._blocks.append({"kind": "paragraph", "text": text})

    def notice(self, text: str) -> None:
        """Add a highlighted caveat."""
        self._blocks.append({"kind": "notice", "text": text})

    def table(self, frame: pd.DataFrame, caption: str, best: Collection[int] = ()) -> None:
        """Add a table. `best` holds the positions of the rows to highlight."""
        columns = [(name, pd.api.types.is_numeric_dtype(column)) for name, column in frame.items()]
        rows = [list(map(cell_text, row)) for row in frame.itertuples(index=False)]
        cells = {"columns": columns, "rows": rows, "best": set(best)}
        self._blocks.append({"kind": "table", "text": caption, **cells})

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure, embedded as SVG."""
        image = io.BytesIO()
        # A fixed salt and no date make the page the same on every run.
        style = {"svg.hashsalt": "somebus", "svg.fonttype": _font_type(figure)}
        with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings(
                "ignore", "Glyph .* missing from|.* does not support .* natively"
            )
            figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        encoded = base64.b64encode(image.getvalue()).decode()
        self._blocks.append({"kind": "figure", "text": caption, "image": encoded})

    def render(self) -> str:
        """Return the page's HTML."""
        html = _TEMPLATES.get_template("page.html").render(
            title=self._title,
            blocks=self._blocks,
            opening=self._opening,
            settings=self._settings,
            version=__version__,
        )
        return visible(html)

    def render_for_notebook(self) -> str:
        """Return the title and the blocks alone, which then take the notebook's own style."""
        template = _TEMPLATES.get_template("notebook.html")
        return visible(template.render(title=self._title, blocks=self._blocks))


def _font_type(figure: Figure) -> str:
    """Leave the letters to the browser if some lie beyond Latin, Greek and Cyrillic."""
    letters = "".join(text.get_text() for text in figure.findobj(Text))
    is_drawable = all(ord(each) <= _LAST_CYRILLIC or each in _DRAWABLE_SIGNS for each in letters)
    return "path" if is_drawable else "none"
