"""Results go to standard output; progress and warnings go to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from somebus_sim.support.running.runner import Progress

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _harmless(text: str) -> str:
    """Names from a user's file must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    typer.echo(_harmless(text))


def tell(text: str) -> None:
    sys.stderr.write(_harmless(text) + "\n")


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"warning: {message}")


def say_json(record: Any) -> None:
    typer.echo(json.dumps(record, indent=2, allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Plain aligned columns, which are never wrapped or cut to the terminal's width."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if place < text_columns else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        say("  ".join(cells).rstrip())


def say_frame(frame: Any) -> None:
    numeric = [dtype.kind in "fiu" for dtype in frame.dtypes] + [True]
    say_table(
        list(frame),
        ([*map(cell, row)] for row in frame.itertuples(index=False)),
        numeric.index(True),
    )


def say_rmse(metrics: Any) -> None:
    say_frame(metrics.pivot_table("rmse", "target", "model", sort=False).reset_index(names="RMSE"))


def cell(value: object) -> str:
    from somebus_sim.support.reports.cells import cell_text

    return cell_text(value)


def records(frame: Any) -> list[dict[str, Any]]:
    """Rows as JSON takes them: `None` where unknown, and times in ISO 8601."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [
        {k: v.isoformat() if hasattr(v, "isoformat") else v for k, v in row.items()} for row in rows
    ]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours // 24}-{hours % 24:02}' if hours >= 24 else hours}:{minutes:02}:{rest:02}"


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """A bar for each stage on a terminal, and a line for each tenth of it in a log."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _log_progress
        return
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console, redirect_stdout=False) as bars:

        def update(stage: str, done: int, total: int) -> None:
            task = bars.add_task(stage, total=total) if done == 0 else bars.task_ids[-1]
            bars.update(task, completed=done)

        yield update


def _log_progress(stage: str, done: int, total: int) -> None:
    if done == 0 or 10 * done // total > 10 * (done - 1) // total:
        tell(f"{stage}: {done}/{total}")
