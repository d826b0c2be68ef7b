"""Decide whether a duration such as `1:30` is hours and minutes, or minutes and seconds."""

import re

import numpy as np

from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.support.errors import InputError

_ONE_COLON = re.compile(r"\d+:\d\d")


def short_spelling(cells: Cells, run: str, limit: str, spans: np.ndarray, is_sacct: bool) -> str:
    """Return `H:MM` or `MM:SS`, for the columns `run` and `limit`.

    `spans` are the seconds from each job's start to its end, which settle it where they can.
    Otherwise sacct's own rule holds for what sacct could have written, and the rest is refused.
    """
    short = {name: [*filter(_ONE_COLON.fullmatch, cells.sample(name))] for name in (run, limit)}
    if not any(short.values()):
        return "MM:SS"
    if short[run]:
        minutes, hours = (cells.seconds(run, each) for each in ("MM:SS", "H:MM"))
        telling = (minutes != hours) & (hours >= 120) & np.isfinite(spans)
        fits = [(abs(each - spans)[telling] <= 60).sum() for each in (minutes, hours)]
        if fits[1] > fits[0]:
            finding = "duration read as hours and minutes, as the start and end times show"
            cells.reader.tally(finding, int(telling.sum()), short[run][:1], left_out=False)
            return "H:MM"
        if fits[0] > fits[1]:
            return "MM:SS"
    for name, values in short.items():
        for value in values:
            if not is_sacct or len(value) != len("00:00"):
                raise InputError(
                    f"{cells.path}: {value!r} in {cells.headings.get(name, name)} may be hours and "
                    "minutes, or minutes and seconds; save durations as H:MM:SS"
                )
    return "MM:SS"
