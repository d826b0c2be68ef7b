"""Adaptive conformal prediction intervals (Gibbs and Candès, 2021), with delayed feedback.

The candidate intervals form a ladder of rungs from narrow to wide. A rung leaves out `_TAILS` of
the predicted distribution at each end, and is then widened by a factor from `_STRETCHES`. The level
is a real number whose whole part is the rung in use. Each outcome, once it is known, raises the
level if its interval missed it and lowers it slightly if not, so that one in ten is missed.
"""

import numpy as np

from somebus_sim.jobs.prediction.quantiles import quantile_at

_TAILS = np.array([0.08, 0.07, 0.06, *np.geomspace(0.05, 0.005, 12), *[0.005] * 8])
_STRETCHES = np.array([*[1.0] * 15, *np.geomspace(1.1, 5, 8)]) * 1.005  # 0.5% covers rounding
NOMINAL = 3.5  # the rung whose tails are 5%
_MISSES, _RATE = 0.1, 0.02


def interval(quantiles: np.ndarray, level: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of each row's interval at a calibration `level`, in whole seconds."""
    rung = np.asarray(level).astype(int)
    low = quantile_at(quantiles, _TAILS[rung]) / _STRETCHES[rung]
    high = quantile_at(quantiles, 1 - _TAILS[rung]) * _STRETCHES[rung]
    return np.floor(low), np.ceil(high)


def follow(
    quantiles: np.ndarray, actual: np.ndarray, asked: np.ndarray, known: np.ndarray, lowest: float
) -> tuple[np.ndarray, float]:
    """Calibrate online, and return the level for each row and the level reached at the end.

    A row's level depends only on the outcomes that were `known` before it was `asked`, both in Unix
    time. No level falls below `lowest`.
    """
    needed = np.zeros(len(actual), int)
    for rung in range(len(_TAILS)):
        low, high = interval(quantiles, rung)
        needed += (actual < low) | (actual > high)
    return adapt(needed, asked, known, _MISSES, NOMINAL, _RATE, (lowest, len(_TAILS) - 0.5))


def adapt(
    needed: np.ndarray,
    asked: np.ndarray,
    known: np.ndarray,
    misses: float,
    start: float,
    rate: float,
    bounds: tuple[float, float],
    counts_below: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Do the calibration of `follow` for any ladder, and return the same two results.

    Args:
        needed: For each row, the lowest rung that would have covered its outcome.
        misses: The fraction of rows that may be missed.
        start, rate, bounds: The first level, the size of its steps, and its range.
        counts_below: If given, a row moves the level only if the rung used for it was below its
            entry here. Rungs above `start` always count, or the level might never come down.
    """
    order = np.argsort(known, kind="stable")[: np.isfinite(known).sum()]
    answered_after = np.searchsorted(known[order], asked).tolist()
    history = [start]
    for row, rung in zip(order.tolist(), needed[order].tolist(), strict=True):
        used = int(history[answered_after[row]])
        counts = counts_below is None or used < counts_below[row] or used > start
        step = rate * ((used < rung) - misses) * counts
        history.append(min(max(history[-1] + step, bounds[0]), bounds[1]))
    return np.array(history)[answered_after], history[-1]
