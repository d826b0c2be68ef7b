"""The paper's five scores."""

import math

import numpy as np
import pandas as pd

from somebus_sim.models.tuning.search import rmse


def score(predictions: pd.DataFrame) -> pd.DataFrame:
    """A row for each model and target, pooled over the folds of `predictions`.

    `r` is Pearson's correlation. `rae` and `rrse` are percentages of the error of predicting the
    mean. `r_printed` and `rae_printed` follow the paper's equations 17 and 20, which its own
    tables do not. `coverage` is the share of values inside their interval.
    A score that is undefined, as for a constant target, is NaN.
    """
    groups = predictions.groupby(["model", "target"], sort=False)
    return pd.DataFrame(
        {"model": model, "target": target}
        | _scores(rows["actual"].to_numpy(), rows["predicted"].to_numpy())
        | {"coverage": _coverage(rows)}
        for (model, target), rows in groups
    )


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
