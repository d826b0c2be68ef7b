"""How good a prediction of a job's times is: its accuracy, and the other scores beside it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# For each target, the seconds to which shorter times are raised before they are compared.
FLOORS = {
    "run": 1.0,  # logs count whole seconds
    "wait": 60.0,  # a scheduler may take a minute to start a job that fits
    "flow": 1.0,
}


def accuracy(predicted: ArrayLike, actual: ArrayLike, target: str) -> np.ndarray:
    """Return for each job the shorter of its predicted and actual time, divided by the longer.

    1 is exact, and 0.5 is off by a factor of two. This is the measure of Tsafrir, Etsion and
    Feitelson (2007). Times are in seconds, and are first raised to the floor of the `target`,
    which is `run`, `wait` or `flow`. A job with an unknown time gets NaN.
    """
    predicted = np.maximum(np.asarray(predicted, float), FLOORS[target])
    actual = np.maximum(np.asarray(actual, float), FLOORS[target])
    return np.minimum(predicted, actual) / np.maximum(predicted, actual)


def most_accurate(quantiles: np.ndarray, target: str, error_cost: float) -> np.ndarray:
    """Return the quantile of each row that makes the best point prediction.

    It maximizes the expected `accuracy`, less `error_cost` for each second of expected absolute
    error. The quantiles of a row are taken as equally likely outcomes.
    """
    floor = FLOORS[target]
    count = quantiles.shape[1]
    values = np.maximum(quantiles, floor, dtype=float)

    # The values ascend, so running sums give every candidate's total in one pass.
    sum_below = np.cumsum(values, axis=1)
    sum_above = sum_below[:, -1:] - sum_below
    inverses_below = np.cumsum(1 / values, axis=1)
    inverses_above = inverses_below[:, -1:] - inverses_below
    count_below = np.arange(1, count + 1)
    count_above = count - count_below
    total_accuracy = sum_below / values + values * inverses_above
    total_error = values * (count_below - count_above) + sum_above - sum_below

    rows = np.arange(len(quantiles))
    best = (total_accuracy - error_cost * total_error).argmax(axis=1)
    chosen = quantiles[rows, best]
    # All quantiles under the floor score the same, so take the middle one of them.
    middle_under_floor = quantiles[rows, (quantiles <= floor).sum(axis=1) // 2]
    return np.where(chosen <= floor, middle_under_floor, chosen)


def score_jobs(predictions: pd.DataFrame, by: Sequence[str] = ("model", "target")) -> pd.DataFrame:
    """Return a row of scores for each group of `predictions` that agrees on the columns `by`.

    `accuracy` is the mean of `accuracy`, and the percentage errors use the same floors. `mae` is
    the mean absolute error in seconds, and `wape` is the total absolute error over the total actual
    time. `underestimates` and `coverage` (by the 90% interval) are fractions of the jobs.
    """
    actual = predictions["actual"]
    predicted = predictions["predicted"]
    accuracies = np.empty(len(predictions))
    for target, rows in predictions.groupby("target", observed=True).indices.items():
        accuracies[rows] = accuracy(predicted.iloc[rows], actual.iloc[rows], target)

    floor = predictions["target"].map(FLOORS).astype(float)
    raised_actual = np.maximum(actual, floor)
    raised_error = (np.maximum(predicted, floor) - raised_actual).abs()
    is_covered = actual.between(predictions["low"], predictions["high"])
    per_job = predictions[list(by)].assign(
        accuracy=accuracies,
        error=(predicted - actual).abs(),
        percentage=100 * raised_error / raised_actual,
        actual=actual,
        is_under=predicted < actual,
        is_covered=is_covered.astype(float).where(predictions["low"].notna()),
    )
    total_time = per_job.groupby(list(by), observed=True)["actual"].transform("sum")
    per_job["error_share"] = per_job["error"] / total_time.replace(0, np.nan)

    scores = per_job.groupby(list(by), sort=False, observed=True).agg(
        jobs=("error", "size"),
        accuracy=("accuracy", "mean"),
        mae=("error", "mean"),
        median_percentage_error=("percentage", "median"),
        mean_percentage_error=("percentage", "mean"),
        wape=("error_share", lambda shares: shares.sum(min_count=1)),
        underestimates=("is_under", "mean"),
        coverage=("is_covered", "mean"),
    )
    return scores.reset_index()
