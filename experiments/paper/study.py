"""The result of the interconnect study."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import Comparison

OUTLIER_RMSES = 4  # a normally distributed error is this large once in about 16,000 values


@dataclass(frozen=True)
class Study(Comparison):
    """A `Comparison` of the paper's models, with its data and curves.

    Attributes:
        runs: The designs and their measures. `row` in the predictions counts these rows from 0.
        convergence: The first fold's training `rmse` by `iteration`, for each `model` and `target`.
        sizes: The learning curve: each `model`'s test `rmse` on latency, by data `size` in rows.
        settings: The arguments that made the study.
        warnings: The warnings of the run, for its report.
    """

    runs: pd.DataFrame
    convergence: pd.DataFrame
    sizes: pd.DataFrame
    settings: dict[str, Any]
    warnings: list[str] = field(default_factory=list, repr=False, compare=False)

    @property
    def winners(self) -> dict[str, str]:
        """The model with the lowest RMSE on each measure."""
        best_rows = self.metrics.groupby("target", sort=False)["rmse"].idxmin()
        best = self.metrics.loc[best_rows]
        return dict(zip(best["target"], best["model"], strict=True))

    @property
    def outliers(self) -> pd.DataFrame:
        """The predictions in which a measure's best model is off by over four times its RMSE."""
        rows = self.predictions.merge(self.metrics[["model", "target", "rmse"]])
        is_best_model = rows["model"] == rows["target"].map(self.winners)
        errors = (rows["actual"] - rows["predicted"]).abs()
        is_outlier = is_best_model & (errors > OUTLIER_RMSES * rows["rmse"])
        return rows.loc[is_outlier, ["row", "target", "model", "actual", "predicted"]]
