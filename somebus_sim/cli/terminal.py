"""Format and print. Results go to standard output; progress and warnings to standard error."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import typer

from somebus_sim.support.text import visible


def say(text: str) -> None:
    """Print a result to standard output."""
    typer.echo(visible(text))


def tell(text: str) -> None:
    """Print a warning, an error or a line of progress to standard error."""
    sys.stderr.write(visible(text) + "\n")


def plain(value: Any) -> Any:
    """Convert a value for JSON: data frames to lists of rows, NaN to `None`, times to ISO 8601."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "columns"):
        cells = value.astype(object).where(value.notna(), None).to_numpy().tolist()
        names = list(value.columns)
        return [dict(zip(names, map(plain, row), strict=True)) for row in cells]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else getattr(value, "item", lambda: value)()


def one_line(text: str) -> str:
    """Return text as it is shown in a cell of a table."""
    return text if text.isprintable() else visible(text).replace("\n", "\\n")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Return rows as aligned text. The first `text_columns` align left, and the rest right."""
    lines = [[*map(one_line, line)] for line in (header, *rows)]
    columns = []
    for place, texts in enumerate(zip(*lines, strict=True)):
        widths = [*map(width, texts)]
        widest = max(widths)
        gaps = (" " * (widest - each) for each in widths)
        columns.append(
            [
                t + gap if place < text_columns else gap + t
                for t, gap in zip(texts, gaps, strict=True)
            ]
        )
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def width(text: str) -> int:
    """Return how many columns a text takes. Many letters, such as Chinese ones, take two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def frame(rows: Any) -> str:
    """Return a data frame as aligned text."""
    numeric = [dtype.kind in "fiu" for dtype in rows.dtypes] + [True]
    cells = ([*map(cell, row)] for row in rows.itertuples(index=False))
    return table(list(rows), cells, numeric.index(True))


def report(out: Path | None) -> str:
    """Return a last line that names the report in `out`, if one was written."""
    return f"\nReport: {out / 'report.html'}" if out else ""


def cell(value: object) -> str:
    """Format a value as `cell_text` does, without importing pandas before it is needed."""
    from somebus_sim.support.reports.cells import cell_text

    return cell_text(value)


def duration(seconds: float | None) -> str:
    """Write seconds as Slurm does: 2:00:00, or 1-00:00:00 from a day on."""
    if seconds is None:
        return "–"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours // 24}-{hours % 24:02}' if hours >= 24 else hours}:{minutes:02}:{rest:02}"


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
    if done == 0 or 10 * done // total > 10 * (done - 1) // total:
        tell(f"{stage}: {done}/{total}")
