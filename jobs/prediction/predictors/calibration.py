"""Adaptive conformal intervals (Gibbs and Candès, 2021), with feedback that comes late.

Intervals form a ladder from narrow to wide. Each outcome, once known, moves the level up if its
interval missed it and slightly down if not, so that misses settle at one in ten.
"""

import numpy as np

from somebus_sim.jobs.prediction.points import quantile_at

_TAILS = np.array([0.08, 0.07, 0.06, *np.geomspace(0.05, 0.005, 12), *[0.005] * 8])
_STRETCHES = np.array([*[1.0] * 15, *np.geomspace(1.1, 5, 8)]) * 1.005  # and the forest's rounding
NOMINAL = 3.5  # the rung whose tails are 5%
_MISSES, _RATE = 0.1, 0.02


def interval(quantiles: np.ndarray, level: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rung = np.asarray(level).astype(int)
    low = quantile_at(quantiles, _TAILS[rung]) / _STRETCHES[rung]
    high = quantile_at(quantiles, 1 - _TAILS[rung]) * _STRETCHES[rung]
    return np.floor(low), np.ceil(high)


def follow(
    quantiles: np.ndarray, actual: np.ndarray, asked: np.ndarray, known: np.ndarray, lowest: float
) -> tuple[np.ndarray, float]:
    """The level for each row, from the outcomes known before it was asked; and the last level."""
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
    """`follow` on any ladder, where a row is missed below the rung that it `needed`.

    A row moves the level only if it was answered below its rung in `counts_below`, or above
    `start`, from where the level could otherwise never come down.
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
