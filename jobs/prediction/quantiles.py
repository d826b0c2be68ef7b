"""Arithmetic on predicted distributions, each given as a row of quantiles in seconds."""

import numpy as np
from numpy.typing import ArrayLike

from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES

GROUPS = ("under 100 s", "100 to 1,000 s", "1,000 to 5,000 s", "over 5,000 s")
_TAIL_INDEX = 1.5
_SHIFTS = (13, 38, 63, 88)
_STRIDE = 61  # about 100 over the golden ratio, which spreads the pairs in `sum_of` most evenly


def quantile_at(quantiles: np.ndarray, probability: float | np.ndarray) -> np.ndarray:
    """Interpolate each row's quantile at `probability`, which is one fraction or one per row."""
    place = np.interp(probability, PROBABILITIES, np.arange(QUANTILES)) + np.zeros(len(quantiles))
    lower, rows = np.minimum(place.astype(int), QUANTILES - 2), np.arange(len(quantiles))
    low, high = quantiles[rows, lower], quantiles[rows, lower + 1]
    return low + (high - low) * (place - lower)


def quantiles_through(low: ArrayLike, median: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Return quantiles that rise geometrically from each `low` through `median` to `high`."""
    knots = np.log1p(np.column_stack([low, median, high]))
    weights = [np.interp(PROBABILITIES, (0.05, 0.5, 0.95), unit) for unit in np.eye(3)]
    return np.expm1(knots @ weights)


def sum_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the quantiles of the sum of two independent times.

    The quantiles are paired on a fixed lattice, which is far cheaper than adding all pairs.
    """
    pairs = [(np.arange(QUANTILES) * _STRIDE + shift) % QUANTILES for shift in _SHIFTS]
    sums = np.sort(np.hstack([first + second[:, partner] for partner in pairs]), axis=1)
    return sums[:, len(_SHIFTS) // 2 :: len(_SHIFTS)]


def beyond(quantiles: np.ndarray, elapsed: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """Return the quantiles of a time, given that it is longer than `elapsed` seconds.

    As less of the predicted distribution remains above `elapsed`, more weight goes to a Pareto tail
    beyond it, which is cut off at `ceiling`.
    """
    quantiles = np.broadcast_to(quantiles, (len(quantiles), QUANTILES))
    left = (quantiles >= elapsed[:, None]).sum(axis=1, keepdims=True)
    tail = 2 * (1 - left / QUANTILES) + 1e-9
    place = PROBABILITIES * (left + tail)
    inside = np.minimum(QUANTILES - left + place, QUANTILES - 1).astype(int)
    start = np.maximum(elapsed, quantiles[:, -1])[:, None]
    outside = start * (1 - ((place - left) / tail).clip(0, 0.999)) ** (-1 / _TAIL_INDEX)
    outside = np.fmin(outside, np.maximum(ceiling[:, None], start))
    return np.where(place < left, np.take_along_axis(quantiles, inside, axis=1), outside)


def run_groups(seconds: np.ndarray) -> np.ndarray:
    """Return for each run time the index of its range in `GROUPS`."""
    return (seconds >= 100).astype(int) + (seconds > 1000) + (seconds > 5000)
