"""Set each model against the best baseline, and say whether it wins by more than chance."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from somebus_sim.jobs.prediction.accuracy import accuracy
from somebus_sim.jobs.prediction.predictors import BASELINES

BETTER = "better"
WORSE = "worse"
UNCLEAR = "unclear"

_COLUMNS = ["baseline", "gain", "gain_low", "gain_high", "verdict"]
_BATCHES = 10  # few and long, since a user's similar jobs come in bursts
_RISK = 0.1  # that any of a target's intervals misses its true gain


def with_baselines(metrics: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """Add to each learned model's scores how it compares with the most accurate `baseline`.

    Its `gain` in accuracy has an interval from `gain_low` to `gain_high`, and its `verdict` is
    `better` or `worse` only if that interval excludes zero. A reader will pick the best of several
    models, so the intervals are widened to hold all together with 90% confidence (Bonferroni).
    """
    rows = {}
    for target, scores in metrics.groupby("target", sort=False):
        is_baseline = scores["model"].isin(BASELINES)
        baseline = scores["model"][scores["accuracy"][is_baseline].idxmax()]
        of_target = predictions[predictions["target"] == target]
        accuracies = pd.Series(accuracy(of_target["predicted"], of_target["actual"], target))
        by_model = dict(list(accuracies.groupby(of_target["model"].to_numpy())))

        learned = scores["model"][~is_baseline]
        for row, model in learned.items():
            gains = by_model[model].to_numpy() - by_model[baseline].to_numpy()
            low, high = mean_interval(gains, _RISK / len(learned))
            rows[row] = (baseline, gains.mean(), low, high, _verdict(low, high))
    comparisons = pd.DataFrame(list(rows.values()), list(rows), _COLUMNS)
    return metrics.join(comparisons.astype(dict.fromkeys(_COLUMNS[1:-1], float)))


def mean_interval(values: np.ndarray, risk: float) -> tuple[float, float]:
    """Return an interval for the mean of a series whose neighbours are alike, by batch means.

    The series is cut into consecutive batches, whose means are taken as independent (Law,
    *Simulation Modeling and Analysis*). The interval misses with the probability `risk`.
    """
    batches = np.array_split(values, min(_BATCHES, len(values)))
    means = np.array([batch.mean() for batch in batches])
    standard_error = means.std(ddof=1) / np.sqrt(len(means))
    half_width = stdtrit(len(means) - 1, 1 - risk / 2) * standard_error
    return values.mean() - half_width, values.mean() + half_width


def _verdict(low: float, high: float) -> str:
    if low > 0:
        return BETTER
    if high < 0:
        return WORSE
    return UNCLEAR
