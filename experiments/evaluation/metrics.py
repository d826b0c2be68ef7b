"""Scores of predictions: their correlation, their errors and the coverage of their intervals."""

import math

import numpy as np
import pandas as pd

from somebus_sim.models.tuning.search import rmse


def score(predictions: pd.DataFrame) -> pd.DataFrame:
    """Score predictions, pooled over their folds, in a row for each model and target.

    `r` is Pearson's correlation. `mae` and `rmse` are the mean absolute error and the root mean
    squared error, in the target's units. `rae` and `rrse` are the same two as percentages of the
    error of always predicting the mean. `r_printed` and `rae_printed` follow equations 17 and 20 of
    Akay, Aci and Abut (2015), whose own tables do not. `coverage` is the fraction of the actual
    values inside their intervals, and `mape` the mean of |predicted / actual − 1|, as a percentage.
    A score that is undefined, as for a constant target, is NaN.

    Args:
        predictions: A table with the columns `model`, `target`, `actual` and `predicted`, and
            optionally `low` and `high`.
    """
    scores = []
    for (model, target), rows in predictions.groupby(["model", "target"], sort=False):
        scores.append(
            {
                "model": model,
                "target": target,
                **_point_scores(rows["actual"].to_numpy(), rows["predicted"].to_numpy()),
                "coverage": _coverage(rows),
                "mape": _mean_absolute_percentage_error(rows),
            }
        )
    return pd.DataFrame(scores)


def _point_scores(actual: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    errors = predicted - actual
    deviations = actual - actual.mean()  # the errors of always predicting the mean

    correlation = math.nan
    relative_absolute_error = math.nan
    relative_squared_error = math.nan
    if np.ptp(actual) > 0:
        relative_absolute_error = np.abs(errors).sum() / np.abs(deviations).sum()
        relative_squared_error = (errors**2).sum() / (deviations**2).sum()
        if np.ptp(predicted) > 0:
            correlation = np.corrcoef(actual, predicted)[0, 1]
    r_squared = 1 - relative_squared_error

    return {
        "r": correlation,
        "mae": np.abs(errors).mean(),
        "rmse": rmse(actual, predicted),
        "rae": 100 * relative_absolute_error,
        "rrse": 100 * math.sqrt(relative_squared_error),
        "r_printed": math.sqrt(r_squared) if r_squared >= 0 else math.nan,
        "rae_printed": 100 * math.sqrt(relative_absolute_error),
    }


def _coverage(rows: pd.DataFrame) -> float:
    if "low" not in rows or rows["low"].isna().all():
        return math.nan
    return rows["actual"].between(rows["low"], rows["high"]).mean()


def _mean_absolute_percentage_error(rows: pd.DataFrame) -> float:
    if not (rows["actual"] > 0).all():
        return math.nan
    relative_errors = rows["predicted"] / rows["actual"] - 1
    return 100 * relative_errors.abs().mean()
