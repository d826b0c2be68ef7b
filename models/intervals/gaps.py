"""How far a model may be wrong in the gaps between the levels of an input.

If the runs share a few levels, every held-out run lies on a level, and its error says nothing of
the gaps. The error there is judged from the model's own values on the levels: by how far the model
strays from an interpolation of them, and by how uncertain that interpolation is.

The result is a gap table for each input. Its first row holds values of the input in rising order,
and its second row holds the half-width of a 90% interval at each, which is 0 on a level.
"""

import numpy as np

from somebus_sim.models.intervals.interpolation import interpolated, stencils
from somebus_sim.models.intervals.levels import are_shared, profiles
from somebus_sim.models.saving.frozen import Frozen

_FRACTIONS = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.94])  # where in a gap the error is judged
_MAX_LEVELS = 24  # with more, only the wide gaps are judged
_WIDE_GAP = 0.15  # of the input's range
_SHAPE_LEVELS = 8  # so many evenly spread levels show the shape round a wide gap
_PREDICTION_BUDGET = 2000  # for all the tables together
_PROFILE_COUNTS = (4, 16)  # the fewest and the most training rows to read a profile through
_PROFILE_QUANTILE = 0.85  # the half-width suffices for this share of those profiles
_STANDARD_ERRORS = 2.0  # of the interpolation, in a half-width
# Levels on a straight line do not prove that it is straight between them. This share of a gap's
# rise stays uncertain, divided by the number of gaps.
_UNCERTAIN_RISE = 0.1
_LEAST_RISE = 0.25  # of the mean rise; a gap with equal ends may hide a bump


def learn_gap_tables(
    model: Frozen,
    designs: np.ndarray,
    unit_designs: np.ndarray,
    generator: np.random.Generator,
    is_relative: bool,
) -> list[np.ndarray]:
    """Return the gap table of each input.

    `designs` holds the distinct training rows, and `unit_designs` the same in the unit cube. The
    half-widths are for the logarithm of the prediction if `is_relative`.
    """
    layouts = [_levels_and_gaps(designs, unit_designs, axis) for axis in range(designs.shape[1])]
    gap_count = sum(len(gaps) for _, gaps in layouts)
    predictions_per_row = (len(_FRACTIONS) + 1) * gap_count + 1
    row_count = np.clip(_PREDICTION_BUDGET // predictions_per_row, *_PROFILE_COUNTS)
    rows = designs[generator.permutation(len(designs))[:row_count]]

    tables = []
    for axis, (levels, gaps) in enumerate(layouts):
        tables.append(_gap_table(model, rows, axis, levels, gaps, is_relative))
    return tables


def read_gap_tables(tables: list[np.ndarray], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's half-width, and the rows with each value in a gap moved to a level."""
    squares = np.zeros(len(x))
    on_levels = x.copy()
    for axis, (places, half_widths) in enumerate(tables):
        if not len(places):
            continue
        half_width = np.interp(x[:, axis], places, half_widths)
        squares += half_width**2

        levels = places[half_widths == 0]
        midpoints = (levels[:-1] + levels[1:]) / 2
        is_in_gap = half_width > 0
        on_levels[is_in_gap, axis] = levels[np.searchsorted(midpoints, x[is_in_gap, axis])]
    return np.sqrt(squares), on_levels


def _levels_and_gaps(
    designs: np.ndarray, unit_designs: np.ndarray, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return some levels of an input, and the indices of those that begin a gap to be judged."""
    levels, first_rows = np.unique(designs[:, axis], return_index=True)
    if len(levels) <= _MAX_LEVELS and are_shared(levels, designs):
        return levels, np.arange(len(levels) - 1)

    # The held-out errors already speak for the narrow gaps.
    unit_levels = unit_designs[first_rows, axis]
    is_wide = np.diff(unit_levels) > _WIDE_GAP
    wide_gaps = np.flatnonzero(is_wide)
    even_places = np.linspace(unit_levels[0], unit_levels[-1], _SHAPE_LEVELS)
    evenly_spread = np.searchsorted(unit_levels, even_places)
    kept = np.unique(np.concatenate([evenly_spread, wide_gaps, wide_gaps + 1]))
    return levels[kept], np.flatnonzero(is_wide[kept[:-1]])


def _gap_table(
    model: Frozen,
    rows: np.ndarray,
    axis: int,
    levels: np.ndarray,
    gaps: np.ndarray,
    is_relative: bool,
) -> np.ndarray:
    if not len(gaps):
        return np.empty((2, 0))
    places = _places_in_gaps(levels[gaps], levels[gaps + 1]).ravel()
    all_places = np.append(levels, places)
    predicted = profiles(model, rows, axis, all_places)
    on_levels, in_gaps = np.hsplit(predicted, [len(levels)])

    around = on_levels[:, stencils(levels, places)].reshape(in_gaps.size, -1)
    estimate = interpolated(levels, around, np.tile(places, len(rows)))
    expected = estimate.value.reshape(in_gaps.shape)
    error = _STANDARD_ERRORS * estimate.error.reshape(in_gaps.shape)
    if is_relative:
        half_widths = abs(np.log(in_gaps / expected)) + np.log1p(error / expected)
        half_widths += _unseen_bends(np.log(on_levels), gaps)
    else:
        half_widths = abs(in_gaps - expected) + error
        half_widths += _unseen_bends(on_levels, gaps)
    half_widths = np.quantile(half_widths, _PROFILE_QUANTILE, axis=0)

    all_half_widths = np.append(np.zeros(len(levels)), half_widths)
    order = all_places.argsort()
    return np.array([all_places[order], all_half_widths[order]])


def _unseen_bends(on_levels: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the half-width that remains at each place in the gaps, however straight a profile."""
    rises = abs(np.diff(on_levels, axis=1))
    share = _UNCERTAIN_RISE / rises.shape[1]
    least_rise = _LEAST_RISE * rises.mean(axis=1, keepdims=True)
    rises = np.maximum(rises[:, gaps], least_rise)
    arch = np.sqrt(4 * _FRACTIONS * (1 - _FRACTIONS))  # 0 on the levels, and 1 midway
    return share * np.kron(rises, arch)


def _places_in_gaps(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return the `_FRACTIONS` of the way across each gap, on a logarithmic scale if it can be."""
    places = below[:, None] + _FRACTIONS * (above - below)[:, None]
    is_positive = below > 0
    ratios = above[is_positive] / below[is_positive]
    places[is_positive] = below[is_positive, None] * ratios[:, None] ** _FRACTIONS
    return places
