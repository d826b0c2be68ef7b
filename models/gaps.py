"""How far a model may be wrong between the levels of an input.

If the runs share a few levels, every held-out run lies on a level, and its error says nothing of
the gaps. The doubt there is judged from the model's own values on the levels, by how far it strays
from a spline through them, and by how far that spline strays from straight lines.
"""

import numpy as np

from somebus_sim.models.saving.extrapolation import profiles
from somebus_sim.models.saving.form import Frozen

_SHARES = np.array([0.06, 0.25, 0.5, 0.75, 0.94])  # where in a gap the doubt is judged
_MOST_LEVELS = 24  # with more, only the wide gaps are in doubt
_WIDE_GAP = 0.15  # of the input's range
_MOST_ROWS, _FEWEST_ROWS, _PREDICTIONS = 16, 4, 2000
_RISE_SHARE = 0.15  # even two levels on a straight line leave this much of the rise in doubt
_BEND_SHARE = 0.6
_QUANTILE = 0.85  # of the doubts at different values of the other inputs


def learn_gaps(
    model: Frozen, x: np.ndarray, unit: np.ndarray, random: np.random.Generator, is_relative: bool
) -> list[np.ndarray]:
    """Return a table for each input, with places in its first row and their doubts in its second.

    `x` holds the distinct training rows, and `unit` the same in the unit cube. A doubt is the
    half-width of an interval, for the logarithm of the prediction if `is_relative`.
    """
    layouts = [_layout(x[:, axis], unit[:, axis]) for axis in range(x.shape[1])]
    gap_count = sum(is_open.sum() for _, is_open in layouts)
    affordable = _PREDICTIONS // ((len(_SHARES) + 1) * gap_count + 1)
    rows = x[random.permutation(len(x))[: np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS)]]
    return [
        _table(model, rows, axis, levels, is_open, is_relative)
        for axis, (levels, is_open) in enumerate(layouts)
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
        nearest = np.searchsorted((levels[:-1] + levels[1:]) / 2, x[own > 0, axis])
        on_levels[own > 0, axis] = levels[nearest]
    return np.sqrt(squares), on_levels


def _layout(column: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an input's levels, and whether each gap between them is in doubt."""
    levels, first = np.unique(column, return_index=True)
    if len(levels) <= _MOST_LEVELS:
        return levels, np.ones(len(levels) - 1, bool)
    # Keep the ends of the wide gaps, and enough other levels to show the shape.
    is_wide = np.diff(unit[first]) > _WIDE_GAP
    ends = np.flatnonzero(is_wide)
    evenly = np.searchsorted(unit[first], np.linspace(0, 1, 8)[:-1])
    kept = np.unique(np.concatenate([evenly, ends, ends + 1, [len(levels) - 1]]))
    return levels[kept], is_wide[kept[:-1]]


def _table(
    model: Frozen,
    rows: np.ndarray,
    axis: int,
    levels: np.ndarray,
    is_open: np.ndarray,
    is_relative: bool,
) -> np.ndarray:
    if not is_open.any():
        return np.empty((2, 0))
    gaps = np.flatnonzero(is_open)
    places = _places(levels[gaps], levels[gaps + 1])
    values = profiles(model, rows, axis, np.append(levels, places))
    on_levels = values[:, : len(levels)]
    between = values[:, len(levels) :].reshape(len(rows), *places.shape)

    splines, chords = _interpolations(levels, on_levels, places)
    if is_relative:
        least = on_levels.min() / 10
        splines, chords = np.log(splines.clip(least)), np.log(chords)
        on_levels, between = np.log(on_levels), np.log(between)
    bends = abs(splines - chords)  # (scales, rows, gaps, shares)
    doubts = abs(between - splines) + _BEND_SHARE * bends
    if len(levels) == 2:  # nothing tells the scales apart
        doubts = doubts.max(axis=0)
    else:
        straightest = bends.mean(axis=(1, 3)).argmin(axis=0)
        doubts = np.take_along_axis(doubts, straightest[None, None, :, None], axis=0)[0]

    rises = abs(np.diff(on_levels, axis=1))
    rises = np.maximum(rises[:, gaps], rises.mean(axis=1, keepdims=True) / 4)
    arch = np.sqrt(4 * _SHARES * (1 - _SHARES))
    doubts += _RISE_SHARE / (len(levels) - 1) * rises[..., None] * arch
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


def _interpolations(
    levels: np.ndarray, values: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate by a spline and by straight lines, on plain and logarithmic scales.

    Each result has shape (scales, rows, *places.shape).
    """
    from scipy.interpolate import make_interp_spline  # only training needs this slow import

    input_scales = [(levels, places)]
    if levels[0] >= 0:
        shift = 0 if levels[0] > 0 else levels[1] / 3
        input_scales.append((np.log(levels + shift), np.log(places + shift)))
    splines, chords = [], []
    for known, new in input_scales:
        for found, degree in ((splines, min(len(levels) - 1, 3)), (chords, 1)):
            basis = make_interp_spline(known, np.eye(len(levels)), degree)(new)
            found.append(np.inner(values, basis))
            if values.min() > 0:
                found.append(np.exp(np.inner(np.log(values), basis).clip(-200, 200)))
    return np.array(splines), np.array(chords)
