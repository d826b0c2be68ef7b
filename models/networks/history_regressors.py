"""The networks of Goritskaya and Popova, as scikit-learn regressors."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from numpy.typing import ArrayLike
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.preprocessing import MinMaxScaler
from torch import Tensor

from somebus_sim.models.networks.elman import Elman
from somebus_sim.models.networks.mfann import MFANN
from somebus_sim.models.networks.regressors import NetworkRegressor
from somebus_sim.models.optimizers.normal_equations import check_marquardt_size
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_choice, check_integer, check_number


class FeedforwardRegressor(NetworkRegressor):
    """One sigmoid hidden layer, on inputs and targets scaled to [−1, 1].

    Args:
        optimizer: `adam` or `sgd` on mini-batches, or `lm` for Levenberg-Marquardt.
        loss: `absolute` or `squared`.

    The other arguments and the attributes are those of `MFANNRegressor`.
    """

    hidden_units: int

    def __init__(
        self,
        hidden_units: int = 24,
        *,
        optimizer: str = "adam",
        loss: str = "absolute",
        learning_rate: float = 0.01,
        batch_size: int = 256,
        max_epochs: int = 200,
        validation_fraction: float = 0.15,
        patience: int = 15,
        random_state: Any = None,
        dtype: str = "float64",
        accelerator: str = "cpu",
        callbacks: Sequence[Callback] | None = None,
        logger: Any = False,
        trainer_options: dict[str, Any] | None = None,
    ) -> None:
        self.hidden_units = hidden_units
        self.optimizer = optimizer
        self.loss = loss
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.random_state = random_state
        self.dtype = dtype
        self.accelerator = accelerator
        self.callbacks = callbacks
        self.logger = logger
        self.trainer_options = trainer_options

    def _scaler(self) -> MinMaxScaler:
        return MinMaxScaler((-1, 1))

    def _scale_and_shift(self, scaler: MinMaxScaler) -> tuple[np.ndarray, np.ndarray]:
        return scaler.scale_, scaler.min_

    def _network(self, inputs: int, rows: int, outputs: int, seed: int) -> Any:
        units = check_integer("hidden_units", self.hidden_units, 1, 10_000)
        settings = self._training_settings((inputs + outputs + 1) * units, rows * outputs)
        return MFANN(inputs, units, outputs, seed=seed, **settings)

    def _training_settings(self, weights: int, residuals: int) -> dict[str, Any]:
        if check_choice("optimizer", self.optimizer, ("adam", "sgd", "lm")) == "lm":
            check_marquardt_size(weights, residuals)
        return {
            "optimizer": self.optimizer,
            "loss": self.loss,
            "damping": 0.1,
            "learning_rate": check_number("learning_rate", self.learning_rate, 0, 1000),
            "batch_size": check_integer("batch_size", self.batch_size, 1, 10**9),
            "dtype": self.dtype,
        }


class ElmanRegressor(FeedforwardRegressor):
    """`FeedforwardRegressor` with a recurrent hidden layer.

    The rows are one sequence: a prediction depends on the rows above it and on none below.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, counted: ArrayLike | None = None) -> Self:
        """Rows that are not `counted` stay in the sequence, but their targets are not used."""
        if counted is not None and (np.shape(counted) != np.shape(y)[:1] or not np.any(counted)):
            raise InputError("counted needs a value for each row, and at least one that is true")
        self.prepare(X, y, None if counted is None else np.flatnonzero(counted)).run()
        return self

    def _frozen_layers(self, arrays: list[np.ndarray]) -> FrozenNetwork:
        first, recurrent, bias, recurrent_bias, last, last_bias = arrays
        return FrozenNetwork([first, last], [bias + recurrent_bias, last_bias], recurrent)

    def _network(self, inputs: int, rows: int, outputs: int, seed: int) -> Elman:
        units = check_integer("hidden_units", self.hidden_units, 1, 1000)
        settings = self._training_settings((inputs + units + outputs + 2) * units, rows * outputs)
        return Elman(inputs, units, outputs, seed=seed, **settings)

    def _batch(self, x: Tensor, y: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        targets = torch.full_like(y, torch.nan)
        targets[rows] = y[rows]
        return x, targets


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
    return _spec(FeedforwardRegressor())


def elman_spec() -> ModelSpec:
    return _spec(ElmanRegressor())
