"""Format and print. Results go to standard output; progress and warnings to standard error."""

import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import typer

from somebus_sim.support.text import duration as duration
from somebus_sim.support.text import plain as plain
from somebus_sim.support.text import visible

_LINE_WIDTH = 100


def say(text: str) -> None:
    """Print a result to standard output."""
    typer.echo(visible(text))


def tell(text: str) -> None:
    """Print a warning, an error or a line of progress to standard error."""
    sys.stderr.write(visible(text) + "\n")


def one_line(text: str) -> str:
    """Return text as it is shown in a cell of a table."""
    return text if text.isprintable() else visible(text).replace("\n", "\\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Return rows as aligned text. The first `text_columns` align left, and the rest right."""
    lines = [[*map(one_line, line)] for line in (header, *rows)]
    columns = []
    for position, texts in enumerate(zip(*lines, strict=True)):
        widths = [width(text) for text in texts]
        widest = max(widths)
        padded = []
        for text, own_width in zip(texts, widths, strict=True):
            gap = " " * (widest - own_width)
            padded.append(text + gap if position < text_columns else gap + text)
        columns.append(padded)
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def width(text: str) -> int:
    """Return how many columns a text takes. Many letters, such as Chinese ones, take two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, columns: int) -> str:
    """Return a text on one line, shortened to so many columns."""
    text = one_line(text)
    if width(text) <= columns:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, columns - 1) + "…"


def frame(rows: Any, percent: Collection[str] = (), exact: Collection[str] = ()) -> str:
    """Return a data frame as aligned text.

    The columns in `percent` hold fractions, and those in `exact` are not rounded.
    """
    from somebus_sim.support.reports.cells import exact_text, percent_text

    leading_text = list(takewhile(lambda dtype: dtype.kind not in "fiu", rows.dtypes))
    rows = rows.assign(**{name: rows[name].map(percent_text) for name in percent if name in rows})
    rows = rows.assign(**{name: rows[name].map(exact_text) for name in exact if name in rows})
    cells = ([*map(cell, row)] for row in rows.itertuples(index=False))
    return table(list(rows), cells, text_columns=len(leading_text))


def varying(rows: Any, columns: Iterable[str]) -> list[str]:
    """Return those of a data frame's columns that differ between its rows."""
    return [name for name in columns if rows[name].nunique() > 1]


def wrapped(text: str) -> str:
    """Return a paragraph in lines that fit a terminal."""
    return textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def summary(sentences: Mapping[str, str]) -> str:
    """Return the `finding`, `caveat` and `trust` with which a report opens, as paragraphs."""
    return "\n\n".join(wrapped(sentences[part]) for part in ("finding", "caveat", "trust"))


def report(out: Path | None) -> str:
    """Return a last line that names the report in `out`, if one was written."""
    return f"\nReport: {out / 'report.html'}" if out else ""


def cell(value: object) -> str:
    """Format a value as `cell_text` does, without importing pandas before it is needed."""
    from somebus_sim.support.reports.cells import cell_text

    return cell_text(value)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback. It draws bars on a terminal, and elsewhere logs every 10%."""
    if not sys.stderr.isatty():
        yield _log_progress
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bars = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
    with ExitStack() as shown:

        def update(stage: str, done: int, total: int) -> None:
            if not bars.task_ids:  # only now, so that a command without stages prints nothing
                shown.enter_context(bars)
            task = bars.add_task(stage, total=total) if done == 0 else bars.task_ids[-1]
            bars.update(task, completed=done)

        yield update


def _log_progress(stage: str, done: int, total: int) -> None:
    """Print a stage's start, and each further tenth of its tasks."""
    if done == 0 or 10 * done // total > 10 * (done - 1) // total:
        tell(f"{stage}: {done}/{total}")
