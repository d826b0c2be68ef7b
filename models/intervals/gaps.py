"""How far a model may be wrong between the levels of an input.

If the runs share a few levels, every held-out run lies on a level, and its error says nothing of
the gaps. The doubt there is judged from the model's own values on the levels: by how far it strays
from an interpolation of them, and by how uncertain that interpolation is.
"""

import numpy as np

from somebus_sim.models.intervals.interpolation import interpolated, stencils
from somebus_sim.models.intervals.levels import are_shared, profiles
from somebus_sim.models.saving.frozen import Frozen

_SHARES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.94])  # where in a gap the doubt is judged
_MOST_LEVELS = 24  # with more, only the wide gaps are in doubt
_WIDE_GAP = 0.15  # of the input's range
_SHAPE_LEVELS = 8  # the levels that show the shape round a wide gap
_PREDICTIONS = 2000  # the budget for all the tables
_FEWEST_ROWS, _MOST_ROWS = 4, 16
_STANDARD_ERRORS = 2.0
_RISE_SHARE = 0.1  # even levels on a straight line leave some of the rise in doubt
_LEAST_RISE = 0.25  # of the mean rise; a gap with equal ends may hide a bump
_QUANTILE = 0.85  # of the doubts at different values of the other inputs


def learn_gaps(
    model: Frozen, x: np.ndarray, unit: np.ndarray, random: np.random.Generator, is_relative: bool
) -> list[np.ndarray]:
    """Return a table for each input, with places in its first row and their doubts in its second.

    `x` holds the distinct training rows, and `unit` the same in the unit cube. A doubt is the
    half-width of an interval, for the logarithm of the prediction if `is_relative`.
    """
    layouts = [_layout(x, unit, axis) for axis in range(x.shape[1])]
    gap_count = sum(len(gaps) for _, gaps in layouts)
    affordable = _PREDICTIONS // ((len(_SHARES) + 1) * gap_count + 1)
    row_count = np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS)
    rows = x[random.permutation(len(x))[:row_count]]
    return [
        _table(model, rows, axis, levels, gaps, is_relative)
        for axis, (levels, gaps) in enumerate(layouts)
    ]


def doubts_at(tables: list[np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the doubt at each row, and the rows with each value in a gap moved to a level."""
    squares = np.zeros(len(x))
    on_levels = x.copy()
    for axis, (places, doubts) in enumerate(tables):
        if not len(places):
            continue
        own = np.interp(x[:, axis], places, doubts)
        squares += own**2
        levels = places[doubts == 0]
        midpoints = (levels[:-1] + levels[1:]) / 2
        on_levels[own > 0, axis] = levels[np.searchsorted(midpoints, x[own > 0, axis])]
    return np.sqrt(squares), on_levels


def _layout(x: np.ndarray, unit: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some levels of an input, and the indices of those that begin a gap in doubt."""
    levels, first = np.unique(x[:, axis], return_index=True)
    if len(levels) <= _MOST_LEVELS and are_shared(levels, x):
        return levels, np.arange(len(levels) - 1)
    scaled = unit[first, axis]
    is_wide = np.diff(scaled) > _WIDE_GAP
    starts = np.flatnonzero(is_wide)
    evenly = np.searchsorted(scaled, np.linspace(scaled[0], scaled[-1], _SHAPE_LEVELS))
    kept = np.unique(np.concatenate([evenly, starts, starts + 1]))
    return levels[kept], np.flatnonzero(is_wide[kept[:-1]])


def _table(
    model: Frozen,
    rows: np.ndarray,
    axis: int,
    levels: np.ndarray,
    gaps: np.ndarray,
    is_relative: bool,
) -> np.ndarray:
    if not len(gaps):
        return np.empty((2, 0))
    places = _places(levels[gaps], levels[gaps + 1]).ravel()
    on_levels = profiles(model, rows, axis, levels)
    between = profiles(model, rows, axis, places)

    around = np.vstack(on_levels[:, stencils(levels, places)])
    estimate = interpolated(levels, around, np.tile(places, len(rows)))
    expected = estimate.value.reshape(between.shape)
    error = _STANDARD_ERRORS * estimate.error.reshape(between.shape)
    if is_relative:
        doubts = abs(np.log(between / expected)) + np.log1p(error / expected)
        on_levels = np.log(on_levels)
    else:
        doubts = abs(between - expected) + error

    rises = abs(np.diff(on_levels, axis=1))
    rises = np.maximum(rises[:, gaps], _LEAST_RISE * rises.mean(axis=1, keepdims=True))
    arch = np.sqrt(4 * _SHARES * (1 - _SHARES))
    doubts += _RISE_SHARE / (len(levels) - 1) * np.kron(rises, arch)
    doubts = np.quantile(doubts, _QUANTILE, axis=0)
    table = np.array([np.append(levels, places), np.append(np.zeros(len(levels)), doubts)])
    return table[:, table[0].argsort()]


def _places(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return the `_SHARES` of the way across each gap, on a logarithmic scale where it can be."""
    below, above = below[:, None], above[:, None]
    places = below + _SHARES * (above - below)
    is_positive = below[:, 0] > 0
    places[is_positive] = below[is_positive] * (above[is_positive] / below[is_positive]) ** _SHARES
    return places
