"""The paper's five scores, and two more."""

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
    groups = predictions.groupby(["model", "target"], sort=False)
    return pd.DataFrame(
        {"model": model, "target": target}
        | _scores(rows["actual"].to_numpy(), rows["predicted"].to_numpy())
        | {"coverage": _coverage(rows), "mape": _percentage_error(rows)}
        for (model, target), rows in groups
    )


def _percentage_error(rows: pd.DataFrame) -> float:
    is_defined = (rows["actual"] > 0).all()
    return 100 * abs(rows["predicted"] / rows["actual"] - 1).mean() if is_defined else math.nan


def _coverage(rows: pd.DataFrame) -> float:
    if "low" not in rows or rows["low"].isna().all():
        return math.nan
    return rows["actual"].between(rows["low"], rows["high"]).mean()


def _scores(actual: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    error, spread = predicted - actual, actual - actual.mean()
    varies = np.ptp(actual) > 0
    absolute = np.abs(error).sum() / np.abs(spread).sum() if varies else math.nan
    squared = (error**2).sum() / (spread**2).sum() if varies else math.nan
    return {
        "r": np.corrcoef(actual, predicted)[0, 1] if varies and np.ptp(predicted) else math.nan,
        "mae": np.abs(error).mean(),
        "rmse": rmse(actual, predicted),
        "rae": 100 * absolute,
        "rrse": 100 * math.sqrt(squared),
        "r_printed": math.sqrt(1 - squared) if squared <= 1 else math.nan,
        "rae_printed": 100 * math.sqrt(absolute),
    }
