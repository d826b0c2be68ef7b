"""What every model for jobs can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.features.timeline import Timeline
from somebus_sim.support.errors import check_choice, check_seed
from somebus_sim.support.running.runner import Runner

LOSSES = ("log-absolute", "log-squared", "squared-seconds")
FEWEST_OUTCOMES = 10


@dataclass
class Options:
    """`loss`, `optimizer` and the estimator's `settings` are for the networks."""

    seed: int = 0
    loss: str = LOSSES[0]
    optimizer: str = "adam"
    settings: Mapping[str, Any] = field(default_factory=dict)
    runner: Runner = field(default_factory=Runner)
    hardware: Mapping[str, str] = field(
        default_factory=lambda: {"device": "cpu", "dtype": "float64"}
    )

    def __post_init__(self) -> None:
        self.seed = check_seed(self.seed)
        self.loss = check_choice("loss", self.loss, LOSSES)
        self.optimizer = check_choice("optimizer", self.optimizer, ("adam", "sgd", "lm"))

    def record(self) -> dict[str, Any]:
        training = {"loss": self.loss, "optimizer": self.optimizer}
        return {"seed": self.seed, **training, **self.settings, **self.hardware}


class Predictor(ABC):
    """It learns from a timeline, and answers for rows of that or a later one."""

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:  # noqa: B027
        """Learn the outcomes that were known before `moment`."""

    @abstractmethod
    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """For `run` or `wait` or both: a row of quantiles a job, or a single value.

        `asked` ascends, and holds the moment at which each answer is given.
        """

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        """The `predicted` time, the `median`, and the `low` and `high` of a 90% interval."""
        middle = quantiles[:, quantiles.shape[1] // 2]
        return pd.DataFrame({"predicted": middle, "median": middle, "low": np.nan, "high": np.nan})

    def train(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Get ready for live use."""
        self.fit(timeline, moment, options)

    def backtest(self, timeline: Timeline, first: int, options: Options) -> dict[str, pd.DataFrame]:
        """By target, the estimates for each row from `first` on, as given at its submission."""
        self.fit(timeline, timeline.asked[first], options)
        rows = np.arange(first, len(timeline.jobs))
        found = self.distributions(timeline, rows, timeline.asked[rows])
        if "run" in found and "wait" in timeline.outcomes:
            found["flow"] = found["run"] + found.get("wait", 0)
        return {name: self.estimates(name, values).set_axis(rows) for name, values in found.items()}

    def training_errors(self) -> list[dict[str, Any]]:
        return []

    def to_record(self) -> dict[str, Any]:
        return {}

    def restore(self, record: dict[str, Any]) -> None:  # noqa: B027
        """Undo `to_record`."""
