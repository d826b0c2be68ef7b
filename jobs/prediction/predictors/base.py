"""The interface that every model for jobs implements, and the options for training one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.support.errors import check_choice, check_seed
from somebus_sim.support.running.runner import Runner

LOSSES = ("log-absolute", "log-squared", "squared-seconds")
OPTIMIZERS = ("adam", "sgd", "lm")
FEWEST_OUTCOMES = 10  # of each target, for a model to be fitted


@dataclass
class Options:
    """How to train a model.

    `loss`, `optimizer`, `hardware` and `settings` (the estimator's hyperparameters) apply only to
    the neural networks.
    """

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
        self.optimizer = check_choice("optimizer", self.optimizer, OPTIMIZERS)

    def record(self) -> dict[str, Any]:
        """Return the options as they are recorded in reports and model files."""
        training = {"loss": self.loss, "optimizer": self.optimizer}
        return {"seed": self.seed, **training, **self.settings, **self.hardware}


class Predictor(ABC):
    """A model that is fitted to a timeline, and predicts rows of that timeline or a later one."""

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:  # noqa: B027
        """Learn from the outcomes that were known before the Unix time `moment`."""

    @abstractmethod
    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Predict the `run` time, the `wait` or both, in seconds, for each of `rows`.

        Each target maps to a matrix with a row for each job. The row holds quantiles, or a single
        value if the model predicts no distribution. `asked` holds the Unix time at which each
        prediction is made, in ascending order.
        """

    @property
    def reads_jobs_since(self) -> float:
        """`distributions` reads no features of the jobs that ended before this Unix time."""
        return -math.inf

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        """Summarize each row of `quantiles` as `predicted`, `median`, `low` and `high` seconds.

        `low` and `high` bound a 90% interval, and are NaN for a model that gives none.
        """
        middle = quantiles[:, quantiles.shape[1] // 2]
        return pd.DataFrame({"predicted": middle, "median": middle, "low": np.nan, "high": np.nan})

    def train(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Fit the model for live use, including any calibration of its intervals."""
        self.fit(timeline, moment, options)

    def backtest(self, timeline: Timeline, first: int, options: Options) -> dict[str, pd.DataFrame]:
        """Predict each row from `first` on as of its submission; return `estimates` by target."""
        self.fit(timeline, timeline.asked[first], options)
        rows = np.arange(first, len(timeline.jobs))
        found = self.distributions(timeline, rows, timeline.asked[rows])
        if "run" in found and "wait" in timeline.outcomes:
            # A model that predicts no wait takes it for zero.
            found["flow"] = found["run"] + found.get("wait", 0)
        return {
            target: self.estimates(target, quantiles).set_axis(rows)
            for target, quantiles in found.items()
        }

    def training_errors(self) -> list[dict[str, Any]]:
        """Return a row for each fitted network with its training error; other models have none."""
        return []

    def to_record(self) -> dict[str, Any]:
        """Return the fitted state as plain values and arrays, for a model file."""
        return {}

    def restore(self, record: dict[str, Any]) -> None:  # noqa: B027
        """Load the fitted state that `to_record` returned."""
