"""Scikit-learn regressors that train a multilayer feed-forward network."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from lightning.pytorch import Callback
from optuna.distributions import IntDistribution

from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.regressors.base import (
    MAX_COUNT,
    MAX_LEARNING_RATE,
    MAX_UNITS,
    NetworkRegressor,
)
from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_integer, check_number

# A deeper network of sigmoid units would not train.
_MAX_LAYERS = 100
# So many weights take 0.8 GB in float64, and a fit needs several copies.
_MAX_WEIGHTS = 10**8


class _LayeredRegressor(NetworkRegressor):
    """A regressor whose network is an `MFANN` with any number of hidden layers."""

    hidden_units: int | Sequence[int]
    hidden_layers: int

    @abstractmethod
    def _optimizer_settings(self) -> dict[str, Any]:
        """Check and return the arguments that tell `MFANN` how to train."""

    def _network(self, inputs: int, outputs: int, seed: int) -> MFANN:
        widths = np.atleast_1d(self.hidden_units).tolist()
        widths = [check_integer("hidden_units", width, 1, MAX_UNITS) for width in widths]
        widths *= check_integer("hidden_layers", self.hidden_layers, 1, _MAX_LAYERS)
        layers = itertools.pairwise([inputs, *widths, outputs])
        weights = sum((fan_in + 1) * fan_out for fan_in, fan_out in layers)
        if weights > _MAX_WEIGHTS:
            raise InputError(f"the network has {weights:,} weights; the limit is {_MAX_WEIGHTS:,}")
        settings = self._optimizer_settings()
        return MFANN(inputs, widths, outputs, seed=seed, dtype=self.dtype, **settings)


@dataclass(eq=False, repr=False)
class MFANNRegressor(_LayeredRegressor):
    """A multilayer feed-forward artificial neural network (MFANN) trained by Levenberg-Marquardt.

    It has sigmoid hidden layers and a linear output layer, and standardizes its inputs and targets.

    Args:
        hidden_units: The width of a hidden layer, or a width for each of several.
        hidden_layers: How many times the layers in `hidden_units` are repeated.
        max_epochs: The most epochs to train for. An epoch is one step on all training rows.
        validation_fraction: The share of rows held out for early stopping; 0 turns that off.
        patience: Training stops after this many epochs without a lower validation loss.
        damping: The initial damping; see `LevenbergMarquardt`.
        random_state: A seed or a NumPy `RandomState`, for the initial weights and the held-out
            rows.
        dtype: The floating-point type, `float64` or `float32`.
        accelerator: The device: `cpu`, `cuda`, `cuda:1` or another that Lightning knows.
        callbacks: Callbacks for Lightning's `Trainer`. Each fit first undoes what the last one did
            to them, to `logger` and to the objects in `trainer_options`.
        logger: A logger for Lightning's `Trainer`, or `False` for none.
        trainer_options: Any other arguments for Lightning's `Trainer`, and `ckpt_path` to resume
            from a checkpoint.
        warm_start: Whether a later `fit` goes on from this one's weights, with the same scaling.
        exact: Whether each step on large data uses all rows in full precision; see
            `LevenbergMarquardt`.

    Attributes:
        network_: The trained `MFANN`, on the CPU, with the weights of its best epoch.
        n_iter_: The number of epochs run. Each evaluates one Jacobian.
        loss_curve_: The mean squared error of the standardized training targets after each epoch.
        validation_curve_: The same for the held-out rows; empty if there are none.
    """

    hidden_units: int | Sequence[int] = 20
    _: KW_ONLY
    hidden_layers: int = 1
    max_epochs: int = 500
    validation_fraction: float = 0.15
    patience: int = 15
    damping: float = 0.1
    random_state: Any = None
    dtype: str = "float64"
    accelerator: str = "cpu"
    callbacks: Sequence[Callback] | None = None
    logger: Any = False
    trainer_options: dict[str, Any] | None = None
    warm_start: bool = False
    exact: bool = False

    def _optimizer_settings(self) -> dict[str, Any]:
        return {"optimizer": "lm", "damping": check_number("damping", self.damping, 1e-300, 1e300)}


@dataclass(eq=False, repr=False)
class MFANNSGDRegressor(_LayeredRegressor):
    """The network of `MFANNRegressor`, trained by stochastic gradient descent (SGD) with momentum.

    An epoch is one pass over the shuffled training rows, and each gradient is clipped to a norm of
    1. The fitted attributes, and the arguments not listed here, are those of `MFANNRegressor`.

    Args:
        learning_rate: The step size.
        momentum: The share of the previous update that is added to the next, from 0 to 1.
        batch_size: The number of rows in a mini-batch.
    """

    hidden_units: int | Sequence[int] = 20
    _: KW_ONLY
    learning_rate: float = 0.3
    momentum: float = 0.2
    batch_size: int = 128
    hidden_layers: int = 1
    max_epochs: int = 500
    validation_fraction: float = 0.15
    patience: int = 50
    random_state: Any = None
    dtype: str = "float64"
    accelerator: str = "cpu"
    callbacks: Sequence[Callback] | None = None
    logger: Any = False
    trainer_options: dict[str, Any] | None = None
    warm_start: bool = False

    def _optimizer_settings(self) -> dict[str, Any]:
        return {
            "optimizer": "sgd",
            "learning_rate": check_number(
                "learning_rate", self.learning_rate, 0, MAX_LEARNING_RATE
            ),
            "momentum": check_number("momentum", self.momentum, 0, 1),
            "batch_size": check_integer("batch_size", self.batch_size, 1, MAX_COUNT),
        }


def _spec(estimator: NetworkRegressor) -> ModelSpec:
    return ModelSpec(
        estimator,
        space={
            "hidden_layers": IntDistribution(1, 2),
            "hidden_units": IntDistribution(4, 32, log=True),
        },
        grid={"hidden_layers": (1, 2), "hidden_units": (5, 10, 20)},
        trials=6,
        searched=False,
        freeze=type(estimator).freeze,
    )


def marquardt_spec() -> ModelSpec:
    """Return the `mfann` model: an `MFANNRegressor` and its search space."""
    return _spec(MFANNRegressor())


def sgd_spec() -> ModelSpec:
    """Return the `mfann-sgd` model: an `MFANNSGDRegressor` and its search space."""
    return _spec(MFANNSGDRegressor())
