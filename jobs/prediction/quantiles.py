"""Arithmetic on predicted distributions of times.

A distribution is a row of `QUANTILES` quantiles in seconds, at the evenly spaced `PROBABILITIES`.
Each function takes a matrix with a row for each job.
"""

import numpy as np
from numpy.typing import ArrayLike

from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES

LOW = 0.05  # the probabilities at the ends of a central 90% interval
HIGH = 0.95

# `sum_of` pairs the quantiles on a lattice. Its stride is about `QUANTILES` over the golden ratio,
# which spreads the pairs most evenly, and it is laid four times at evenly spaced shifts.
_LATTICE_STRIDE = 61
_LATTICE_SHIFTS = (13, 38, 63, 88)

_PARETO_SHAPE = 1.5  # a heavy tail, whose mean is still finite
_MOST_TAIL_WEIGHT = 2  # the tail weighs as much as this many quantiles, once none is left
_FURTHEST_IN_TAIL = 0.999  # keeps the last quantile finite


def quantile_at(quantiles: np.ndarray, probability: float | np.ndarray) -> np.ndarray:
    """Interpolate each row's quantile at `probability`, which is one fraction or one per row."""
    place = np.interp(probability, PROBABILITIES, np.arange(QUANTILES))
    place = np.broadcast_to(place, len(quantiles))
    column = np.minimum(place.astype(int), QUANTILES - 2)
    rows = np.arange(len(quantiles))
    below = quantiles[rows, column]
    above = quantiles[rows, column + 1]
    return below + (above - below) * (place - column)


def quantiles_through(low: ArrayLike, median: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Return quantiles that rise geometrically from each `low` through `median` to `high`."""
    knots = np.log1p(np.column_stack([low, median, high]))
    # Each knot's weight at each probability, in a linear interpolation between the three.
    weights = [np.interp(PROBABILITIES, (LOW, 0.5, HIGH), unit) for unit in np.eye(3)]
    return np.expm1(knots @ weights)


def sum_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the quantiles of the sum of two independent times.

    The quantiles are paired on a fixed lattice, which is far cheaper than adding all pairs.
    """
    sums = []
    for shift in _LATTICE_SHIFTS:
        partners = (np.arange(QUANTILES) * _LATTICE_STRIDE + shift) % QUANTILES
        sums.append(first + second[:, partners])
    ascending = np.sort(np.hstack(sums), axis=1)
    step = len(_LATTICE_SHIFTS)
    return ascending[:, step // 2 :: step]


def given_longer_than(
    quantiles: np.ndarray, elapsed: np.ndarray, ceiling: np.ndarray
) -> np.ndarray:
    """Return the quantiles of a time, given that it is longer than `elapsed` seconds.

    The result mixes the quantiles that lie above `elapsed` with a Pareto tail beyond them, which
    is cut off at `ceiling`. The fewer quantiles are left, the more the tail weighs. A row may also
    hold a single value in place of quantiles.
    """
    quantiles = np.broadcast_to(quantiles, (len(quantiles), QUANTILES))
    remaining = (quantiles >= elapsed[:, None]).sum(axis=1, keepdims=True)
    tail_weight = _MOST_TAIL_WEIGHT * (1 - remaining / QUANTILES) + 1e-9  # never zero
    place = PROBABILITIES * (remaining + tail_weight)

    columns = np.minimum(QUANTILES - remaining + place, QUANTILES - 1).astype(int)
    from_quantiles = np.take_along_axis(quantiles, columns, axis=1)

    tail_start = np.maximum(elapsed, quantiles[:, -1])[:, None]
    tail_probability = ((place - remaining) / tail_weight).clip(0, _FURTHEST_IN_TAIL)
    from_tail = tail_start * (1 - tail_probability) ** (-1 / _PARETO_SHAPE)
    from_tail = np.fmin(from_tail, np.maximum(ceiling[:, None], tail_start))
    return np.where(place < remaining, from_quantiles, from_tail)
