"""Warn of designs that a table cannot speak for, although each of their values is in its range."""

import itertools

import numpy as np
import pandas as pd

from somebus_sim.experiments.surrogates.data.columns import Column
from somebus_sim.models.gp.covariances import distances
from somebus_sim.support.errors import warn
from somebus_sim.support.text import short_list

_FAR = 2.0  # times the usual distance between neighbouring runs
_LEAST_SPACING = 0.05  # of a range, however densely the runs lie
_ROUNDING = 1e-5  # of a range
_RUNS_SAMPLED = 1000  # to measure that distance
_PAIRS_AT_ONCE = 2_000_000


def warn_of_unpaired(x: pd.DataFrame, columns: list[Column], source: str) -> None:
    """Warn if some inputs never leave their usual values together."""
    names = [column.name for column in columns if column.switch is None]
    usual = x[names].mode().iloc[0]
    has_moved = (x[names] != usual).to_numpy(np.float32)
    moved_together = has_moved.T @ has_moved
    pairs = list(itertools.combinations(range(len(names)), 2))
    unpaired = [pair for pair in pairs if not moved_together[pair]]
    # Two rare values may miss each other by chance, so it takes most of the pairs.
    if unpaired and 2 * len(unpaired) >= len(pairs):
        listed = short_list((names[position] for position in np.unique(unpaired)), 10)
        warn(
            f"{source}: {listed} were varied one at a time, so their interactions are unknown; the "
            "errors and intervals hold only for designs that change one of them"
        )


def are_remote(runs: np.ndarray, designs: np.ndarray) -> np.ndarray:
    """Say which designs lie much further from every run than the runs do from each other.

    Both are in the unit cube. A value between two levels of an input counts as the nearer level, so
    only a combination of values can be remote.
    """
    snapped = np.empty_like(designs)
    for axis, column in enumerate(runs.T):
        levels = np.unique(column)
        midpoints = (levels[1:] + levels[:-1]) / 2
        snapped[:, axis] = levels[np.searchsorted(midpoints, designs[:, axis])]
    sample = runs[:: len(runs) // _RUNS_SAMPLED + 1]
    spacings = _distances_to_neighbour(runs, sample, rank=1)  # rank 0 is the run itself
    spacing = max(np.quantile(spacings, 0.95), _LEAST_SPACING)
    limit = _FAR * spacing * (1 + 1e-6)  # on a grid, rounding must not decide
    return _distances_to_neighbour(runs, snapped, rank=0) > limit


def are_among(runs: np.ndarray, designs: np.ndarray) -> np.ndarray:
    """Say which designs are those of runs. Both are in the unit cube."""
    return _distances_to_neighbour(runs, designs, rank=0) < _ROUNDING


def _distances_to_neighbour(runs: np.ndarray, designs: np.ndarray, rank: int) -> np.ndarray:
    """Return each design's distance to its nearest run, or with `rank` 1 to the next nearest."""
    block_count = 1 + len(designs) * len(runs) // _PAIRS_AT_ONCE
    parts = []
    for block in np.array_split(designs, block_count):
        to_runs = distances(block, runs)
        parts.append(np.partition(to_runs, rank)[:, rank] if rank else to_runs.min(axis=1))
    return np.hstack(parts)
