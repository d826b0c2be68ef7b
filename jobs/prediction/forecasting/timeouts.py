"""Recognize a job that keeps being killed at its time limit, and say how much it should ask for.

A forecast mentions this limit, and the advice on time limits gives the same one.
"""

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.similar import Runs

RUNS_JUDGED = 5
_FEWEST_TIMEOUTS = 3  # one or two may be accidents
_EXTENSION = 1.5  # a killed run does not show how much more it needed, so this is a guess
_MARGIN = 1.05  # over a run time that was seen


def limits_after_timeouts(jobs: pd.DataFrame, runs: Runs, requested: np.ndarray) -> np.ndarray:
    """Return a longer limit in seconds for each job that is bound to time out, or else NaN.

    That is a job whose latest `runs` of the same work all timed out, and whose `requested` limit
    is no longer than theirs. `jobs` is the table to which the runs refer.
    """
    runs = runs.latest(RUNS_JUDGED)
    timeouts = runs.total(jobs["state"] == "timeout")
    all_timed_out = (timeouts == runs.count) & (timeouts >= _FEWEST_TIMEOUTS)
    longest_limit = runs.largest(jobs["time_limit"])
    longer = longer_limit(longest_limit, runs.largest(jobs["run"]))
    return np.where(all_timed_out & (requested <= longest_limit), longer, np.nan)


def longer_limit(too_short: np.ndarray, took: np.ndarray) -> np.ndarray:
    """Return the limit to try after one that was `too_short`, for runs that `took` so long."""
    return whole_minutes(np.maximum(_EXTENSION * too_short, _MARGIN * took))


def whole_minutes(seconds: np.ndarray) -> np.ndarray:
    """Round seconds up to whole minutes, which is how schedulers take a limit."""
    return 60 * np.ceil(seconds / 60)
