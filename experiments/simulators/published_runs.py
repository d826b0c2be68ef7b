"""Recognize the runs of Akay, Aci and Abut (2015) by the statistics that their paper gives."""

import numpy as np
import pandas as pd

from somebus_sim.names import MEASURES, PAPER_MODES, PAPER_PATTERNS

INPUTS = ("t_over_r", "nodes", "threads", "pattern", "mode")
ROWS = 640
STATISTICS = ("min", "max", "mean", "std")

# The paper prints two decimals, and truncates some values instead of rounding them.
_ABSOLUTE_TOLERANCE = 0.011
_RELATIVE_TOLERANCE = 1e-3

# The paper's Tables II and III, with a row for each input and then for each measure.
DESCRIPTION = pd.DataFrame(
    [
        (0.10, 1, 0.55, 0.29),
        (16, 64, 40, 24.02),
        (4, 10, 7, 2.24),
        (1, 4, 2.50, 1.12),
        (1, 2, 1.50, 0.50),
        (0.14, 0.99, 0.72, 0.20),
        (0.95, 1627.33, 377.46, 381.98),
        (18.98, 6065.74, 1529.87, 1191.29),
        (0.20, 0.99, 0.65, 0.20),
        (33.04, 892.85, 333.25, 233.72),
    ],
    index=[*INPUTS, *MEASURES],
    columns=STATISTICS,
)


def coded(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs with the pattern numbered 1 to 4 and the mode 1 or 2, as in the paper."""
    codes = {}
    for name, paper_levels in (("pattern", PAPER_PATTERNS), ("mode", PAPER_MODES)):
        other_levels = sorted(set(runs[name]) - set(paper_levels))  # these get the next numbers
        levels = pd.Index([*paper_levels, *other_levels])
        codes[name] = levels.get_indexer(runs[name]) + 1
    return runs.assign(**codes)


def describe(runs: pd.DataFrame) -> pd.DataFrame:
    """Return summary statistics of the runs, laid out like the paper's in `DESCRIPTION`."""
    numbers = coded(runs)[[*INPUTS, *MEASURES]]
    return numbers.agg(list(STATISTICS)).T


def is_published(runs: pd.DataFrame) -> bool:
    """Say whether these are the paper's own runs, judging by their number and statistics."""
    if len(runs) != ROWS:
        return False
    return np.allclose(
        describe(runs), DESCRIPTION, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE
    )
