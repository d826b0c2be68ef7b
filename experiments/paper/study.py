"""The result of the interconnect study."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from somebus_sim.experiments.evaluation.cross_validation import Comparison

OUTLIER_RMSES = 4


@dataclass(frozen=True)
class Study(Comparison):
    """A `Comparison` of the paper's models, with its data and curves.

    Attributes:
        runs: The designs and their measures. `row` in the predictions counts these rows from 0.
        convergence: The first fold's training `rmse` by `iteration`, for each `model` and `target`.
        sizes: The learning curve: each `model`'s test `rmse` on latency, by data `size` in rows.
        settings: The arguments that made the study.
    """

    runs: pd.DataFrame
    convergence: pd.DataFrame
    sizes: pd.DataFrame
    settings: dict[str, Any]

    @property
    def winners(self) -> dict[str, str]:
        """The model with the lowest RMSE on each measure."""
        best = self.metrics.loc[self.metrics.groupby("target", sort=False)["rmse"].idxmin()]
        return dict(zip(best["target"], best["model"], strict=True))

    @property
    def outliers(self) -> pd.DataFrame:
        """The predictions in which a measure's best model is off by over four times its RMSE."""
        rows = self.predictions.merge(self.metrics[["model", "target", "rmse"]])
        rows = rows[rows["model"] == rows["target"].map(self.winners)]
        far = (rows["actual"] - rows["predicted"]).abs() > OUTLIER_RMSES * rows["rmse"]
        return rows.loc[far, ["row", "target", "model", "actual", "predicted"]]
