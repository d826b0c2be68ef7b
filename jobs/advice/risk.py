"""Keep the risk that an advised limit, of time or of memory, is too low for the job."""

import numpy as np

from somebus_sim.jobs.prediction.predictors.conformal import AdaptiveLevel
from somebus_sim.support.errors import InputError, check_share

_LOWEST_RISK = 0.01  # a log holds too few similar jobs to show a lower one
_HIGHEST_RISK = 0.5
_LEVEL_STEP = 0.1  # ten more misses than the risk allows lead to the next candidate


def check_risk(risk: float | str) -> float:
    """Return a risk as a fraction, or raise `InputError` unless it lies from 1% to 50%."""
    fraction = check_share("the risk", risk)
    if not _LOWEST_RISK <= fraction <= _HIGHEST_RISK:
        raise InputError(f"the risk must lie from 1% to 50%, not {risk}")
    return fraction


def percent(risk: float) -> str:
    """Write a risk as the user gave it, such as `5%` or `2.5%`."""
    return f"{100 * risk:g}%"


def choose_candidates(
    candidates: np.ndarray,
    needed: np.ndarray,
    *,
    asked: np.ndarray,
    known: np.ndarray,
    risk: float,
    first_level: float,
    counts_below: np.ndarray | None = None,
) -> np.ndarray:
    """Choose a candidate limit for each job, so that about the fraction `risk` needs more.

    The jobs are taken in order, by adaptive conformal inference: later jobs get a more generous
    candidate after one would have been too low, and a slightly tighter one after it sufficed.

    Args:
        candidates: A row for each conformal level, from tight to generous, and a column a job.
        needed: What each job turned out to need.
        asked, known, counts_below: As `AdaptiveLevel.track` takes them.
    """
    needed_levels = (candidates < needed).sum(axis=0)
    rule = AdaptiveLevel(len(candidates), risk, first_level, _LEVEL_STEP)
    levels, _ = rule.track(needed_levels, asked, known, counts_below)
    return candidates[levels.astype(int), np.arange(len(needed))]


def known_or_none(value: float) -> float | None:
    """Return a number as a plain float, or `None` if it is NaN or infinite."""
    return float(value) if np.isfinite(value) else None
