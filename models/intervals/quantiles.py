"""Quantiles of weighted values, found without sorting them."""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined


@compiled(fuses=True)
def mean_between_quantiles(
    values: np.ndarray, weights: np.ndarray, low: float, high: float
) -> np.ndarray:
    """Return each row's mean between two weighted quantiles, which is a quantile without jumps.

    Each row of `weights` has the sum 1. `low` and `high` are probabilities.
    """
    means = np.empty(len(values))
    for row in range(len(values)):
        least = _quantile(values[row], weights[row], low)
        most = _quantile(values[row], weights[row], high)
        excess = 0.0
        for k in range(values.shape[1]):
            excess += weights[row, k] * (min(max(values[row, k], least), most) - least)
        # The tail above `high` was counted too, as if it lay at `most`.
        excess -= (1 - high) * (most - least)
        means[row] = least + excess / (high - low)
    return means


@inlined
def _quantile(values: np.ndarray, weights: np.ndarray, probability: float) -> float:
    """Return the value at which the weights, added from the lowest value up, reach `probability`.

    As in Hoare's quickselect, a range of values is split at a pivot, and the side with the quantile
    is kept. The pivot is the range's mean, so it stops moving when only one value is left.
    """
    lower = -np.inf
    upper = np.inf
    weight_below = 0.0
    _, pivot = _weight_and_mean(values, weights, lower, upper)
    while lower < pivot < upper:
        weight, mean = _weight_and_mean(values, weights, lower, pivot)
        if weight_below + weight >= probability:
            upper = pivot
        else:
            lower = pivot
            weight_below += weight
            weight, mean = _weight_and_mean(values, weights, lower, upper)
        if weight > 0:  # rounding can leave a side empty
            pivot = mean
    return pivot


@inlined
def _weight_and_mean(
    values: np.ndarray, weights: np.ndarray, lower: float, upper: float
) -> tuple[float, float]:
    """Return the total weight and the weighted mean of the values in the range (lower, upper]."""
    total = 0.0
    weighted_sum = 0.0
    for k in range(len(values)):
        is_within = (values[k] > lower) & (values[k] <= upper)
        weight = weights[k] * is_within  # a branch would keep the loop from being vectorized
        total += weight
        weighted_sum += weight * values[k]
    return total, weighted_sum / total
