"""From a predicted distribution to the figures that are reported."""

import numpy as np

from somebus_sim.models.forests.forest import PROBABILITIES, QUANTILES

TARGETS = ("run", "wait", "flow")
# Accuracy does not tell times below these apart.
FLOORS = {"run": 1.0, "wait": 60.0, "flow": 1.0}
GROUPS = ("under 100 s", "100 to 1,000 s", "1,000 to 5,000 s", "over 5,000 s")
_TAIL_INDEX = 1.5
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


def beyond(quantiles: np.ndarray, elapsed: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """The quantiles of a time that is known to be longer than `elapsed`.

    The less of the distribution is left, the more weight goes to a Pareto tail up to `ceiling`.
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
    """Each run time's place in `GROUPS`."""
    return (seconds >= 100).astype(int) + (seconds > 1000) + (seconds > 5000)
