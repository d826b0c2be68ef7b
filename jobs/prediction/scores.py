"""Score predictions of job times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from somebus_sim.jobs.points import FLOORS


def score_jobs(predictions: pd.DataFrame, by: Sequence[str] = ("model", "target")) -> pd.DataFrame:
    """Return a row of scores for each group of `predictions` that agrees on the columns `by`.

    `accuracy` is the mean of min(predicted, actual) / max(predicted, actual). For it and for the
    percentage errors, both times are first raised to at least 1 s, or 60 s for waits. `mae` is in
    seconds, and `wape` is the total absolute error over the total actual time. `underestimates` and
    `coverage` (by the 90% interval) are fractions of the jobs.
    """
    floor = predictions["target"].map(FLOORS).astype(float)
    actual, predicted = predictions["actual"], predictions["predicted"]
    true, said = np.maximum(actual, floor), np.maximum(predicted, floor)
    covered = actual.between(predictions["low"], predictions["high"]).astype(float)
    each = predictions[list(by)].assign(
        accuracy=np.minimum(true, said) / np.maximum(true, said),
        error=(predicted - actual).abs(),
        percentage=100 * (said - true).abs() / true,
        actual=actual,
        under=predicted < actual,
        covered=covered.where(predictions["low"].notna()),
    )
    total = each.groupby(list(by), observed=True)["actual"].transform("sum")
    each["share"] = each["error"] / total.replace(0, np.nan)
    scores = each.groupby(list(by), sort=False, observed=True).agg(
        jobs=("error", "size"),
        accuracy=("accuracy", "mean"),
        mae=("error", "mean"),
        median_percentage_error=("percentage", "median"),
        mean_percentage_error=("percentage", "mean"),
        wape=("share", lambda shares: shares.sum(min_count=1)),
        underestimates=("under", "mean"),
        coverage=("covered", "mean"),
    )
    return scores.reset_index()
