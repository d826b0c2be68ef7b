"""Scikit-learn regressors with one hidden layer, either feed-forward or recurrent.

They are the two networks with which Goritskaya and Popova predicted the times of batch jobs.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from numpy.typing import ArrayLike
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.preprocessing import MinMaxScaler

from somebus_sim.models.neural.modules.elman import Elman
from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.modules.network import Network
from somebus_sim.models.neural.regressors.base import (
    MAX_COUNT,
    MAX_LEARNING_RATE,
    MAX_UNITS,
    NetworkRegressor,
)
from somebus_sim.models.neural.training.task import Batch
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_choice, check_integer, check_number

# The initial damping of `lm`, as in `MFANNRegressor`. Bolder first steps saturate the units.
_DAMPING = 0.1
# A recurrent layer's weights grow with the square of its units.
_MAX_RECURRENT_UNITS = 1000


@dataclass(eq=False, repr=False)
class FeedforwardRegressor(NetworkRegressor):
    """A network with one sigmoid hidden layer, on inputs and targets scaled from −1 to 1.

    The fitted attributes, and the arguments not listed here, are those of `MFANNRegressor`.

    Args:
        hidden_units: The width of the hidden layer.
        optimizer: `adam` or `sgd`, which train on mini-batches, or `lm` for Levenberg-Marquardt.
        loss: The error whose mean is minimized, `absolute` or `squared`.
        learning_rate: The step size of `adam` and `sgd`.
        batch_size: The number of rows in a mini-batch.
    """

    hidden_units: int = 24
    _: KW_ONLY
    optimizer: str = "adam"
    loss: str = "absolute"
    learning_rate: float = 0.01
    batch_size: int = 256
    max_epochs: int = 200
    validation_fraction: float = 0.15
    patience: int = 15
    random_state: Any = None
    dtype: str = "float64"
    accelerator: str = "cpu"
    callbacks: Sequence[Callback] | None = None
    logger: Any = False
    trainer_options: dict[str, Any] | None = None
    warm_start: bool = False

    def _scaler(self) -> MinMaxScaler:
        return MinMaxScaler((-1, 1))

    def _scale_and_shift(self, scaler: MinMaxScaler) -> tuple[np.ndarray, np.ndarray]:
        return scaler.scale_, scaler.min_

    def _network(self, inputs: int, outputs: int, seed: int) -> Network:
        units = check_integer("hidden_units", self.hidden_units, 1, MAX_UNITS)
        return MFANN(inputs, units, outputs, seed=seed, **self._training_settings())

    def _training_settings(self) -> dict[str, Any]:
        return {
            "optimizer": check_choice("optimizer", self.optimizer, ("adam", "sgd", "lm")),
            "loss": self.loss,
            "damping": _DAMPING,
            "learning_rate": check_number(
                "learning_rate", self.learning_rate, 0, MAX_LEARNING_RATE
            ),
            "batch_size": check_integer("batch_size", self.batch_size, 1, MAX_COUNT),
            "dtype": self.dtype,
        }


class ElmanRegressor(FeedforwardRegressor):
    """An `Elman` recurrent network, with the arguments and scaling of `FeedforwardRegressor`.

    The rows of `X` form one sequence, so a prediction depends on its own row and the earlier ones.
    """

    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        counted: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train a new network on a sequence of rows.

        Args:
            X: The inputs in order, shape (rows, inputs).
            y: The targets, shape (rows,) or (rows, outputs).
            counted: Whether to train on each row's target, shape (rows,); by default all are used.
                The other rows stay in the sequence and still update the hidden state.
            sample_weight: How much each row's target counts. A weight of 0 is as if not `counted`.
        """
        rows = None
        if counted is not None:
            rows = np.flatnonzero(counted)
            if np.shape(counted) != np.shape(y)[:1] or not len(rows):
                raise InputError("counted needs a value for each row, and at least one true one")
        self.prepare(X, y, rows, sample_weight).run()
        return self

    def _frozen_layers(self, arrays: list[np.ndarray]) -> FrozenNetwork:
        first, recurrent, bias, recurrent_bias, last, last_bias = arrays
        return FrozenNetwork([first, last], [bias + recurrent_bias, last_bias], recurrent)

    def _network(self, inputs: int, outputs: int, seed: int) -> Elman:
        units = check_integer("hidden_units", self.hidden_units, 1, _MAX_RECURRENT_UNITS)
        return Elman(inputs, units, outputs, seed=seed, **self._training_settings())

    def _select(self, all_rows: Batch, rows: np.ndarray) -> Batch:
        """Keep the whole sequence, but hide the targets of all other rows."""
        x, y, *weights = all_rows
        targets = torch.full_like(y, torch.nan)
        targets[rows] = y[rows]
        return x, targets, *weights


def _spec(estimator: FeedforwardRegressor) -> ModelSpec:
    return ModelSpec(
        estimator,
        space={
            "hidden_units": IntDistribution(4, 64, log=True),
            "learning_rate": FloatDistribution(0.001, 0.05, log=True),
        },
        grid={"hidden_units": (8, 24, 48), "learning_rate": (0.003, 0.01, 0.03)},
        trials=9,
        searched=False,
        freeze=type(estimator).freeze,
    )


def feedforward_spec() -> ModelSpec:
    """Return the `feedforward` model: a `FeedforwardRegressor` and its search space."""
    return _spec(FeedforwardRegressor())


def elman_spec() -> ModelSpec:
    """Return the `elman` model: an `ElmanRegressor` and its search space."""
    return _spec(ElmanRegressor())
