"""Warn of designs that a table cannot speak for, although each of their values is in its range."""

import itertools

import numpy as np
import pandas as pd

from somebus_sim.experiments.surrogates.columns import Column
from somebus_sim.models.kernels import distances
from somebus_sim.support.errors import warn

_FAR, _LEAST_REACH = 2.0, 0.05
_PAIRS_AT_ONCE = 2_000_000


def warn_of_unpaired(x: pd.DataFrame, columns: list[Column], source: str) -> None:
    """Warn if some inputs never leave their usual values together."""
    names = [column.name for column in columns if column.switch is None]
    moved = (x[names] != x[names].mode().iloc[0]).to_numpy(np.float32)
    together = moved.T @ moved
    # Two rare values may miss each other by chance, so it takes most of the pairs.
    pairs = [(a, b) for a, b in itertools.combinations(range(len(names)), 2) if not together[a, b]]
    if pairs and 2 * len(pairs) >= len(names) * (len(names) - 1) / 2:
        listed = ", ".join(names[place] for place in np.unique(pairs)[:10])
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
        snapped[:, axis] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, designs[:, axis])]
    reach = max(np.quantile(_nearest(runs, runs[:: len(runs) // 1000 + 1], 1), 0.95), _LEAST_REACH)
    return _nearest(runs, snapped, 0) > _FAR * reach * (1 + 1e-6)


def _nearest(runs: np.ndarray, designs: np.ndarray, rank: int) -> np.ndarray:
    blocks = np.array_split(designs, 1 + len(designs) * len(runs) // _PAIRS_AT_ONCE)
    if not rank:
        return np.hstack([distances(block, runs).min(axis=1) for block in blocks]) / np.sqrt(5)
    return np.hstack([np.partition(distances(b, runs), rank)[:, rank] for b in blocks]) / np.sqrt(5)
