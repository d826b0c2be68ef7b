"""From a predicted distribution to the figures that are reported."""

import numpy as np

from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES

TARGETS = ("run", "wait", "flow")
# Accuracy does not tell times below these apart.
FLOORS = {"run": 1.0, "wait": 60.0, "flow": 1.0}
_SHIFTS = (13, 38, 63, 88)
_STRIDE = 61  # near the golden section of 100, which spreads the pairs most evenly


def most_accurate(quantiles: np.ndarray, floor: float, price: float) -> np.ndarray:
    """The quantile with the highest expected accuracy, less `price` for each second of error."""
    values = np.maximum(quantiles, floor, dtype=float)
    below, inverse = np.cumsum(values, axis=1), np.cumsum(1 / values, axis=1)
    accuracy = below / values + values * (inverse[:, -1:] - inverse)
    error = values * (2 * np.arange(1, QUANTILES + 1) - QUANTILES) + below[:, -1:] - 2 * below
    best = (accuracy - price * error).argmax(axis=1)
    chosen = quantiles[np.arange(len(best)), best]
    # Times under the floor tie, so take the middle one of them.
    middle = quantiles[np.arange(len(best)), (quantiles <= floor).sum(axis=1) // 2]
    return np.where(chosen <= floor, middle, chosen)


def quantile_at(quantiles: np.ndarray, probability: float | np.ndarray) -> np.ndarray:
    place = np.interp(probability, PROBABILITIES, np.arange(QUANTILES)) + np.zeros(len(quantiles))
    lower, rows = np.minimum(place.astype(int), QUANTILES - 2), np.arange(len(quantiles))
    low, high = quantiles[rows, lower], quantiles[rows, lower + 1]
    return low + (high - low) * (place - lower)


def sum_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The quantiles of the sum of two independent times."""
    pairs = [(np.arange(QUANTILES) * _STRIDE + shift) % QUANTILES for shift in _SHIFTS]
    sums = np.sort(np.hstack([first + second[:, partner] for partner in pairs]), axis=1)
    return sums[:, len(_SHIFTS) // 2 :: len(_SHIFTS)]
