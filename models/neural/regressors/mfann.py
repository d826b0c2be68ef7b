"""Scikit-learn regressors that train a multilayer feed-forward network."""

import copy
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from lightning.pytorch.utilities import move_data_to_device
from numpy.typing import ArrayLike
from optuna.distributions import IntDistribution
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from somebus_sim.models.hardware import available_device, require_device
from somebus_sim.models.neural.modules.base import Network
from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.training.early_stopping import Batch, KeepBest
from somebus_sim.models.neural.training.loops import as_list, train_by_trainer, train_plainly
from somebus_sim.models.optimizers.levenberg_marquardt import check_weights
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_integer, check_number

_PREDICTION_BLOCK_ROWS = 2**16
_MOST_WEIGHTS = 10**8


@dataclass(frozen=True)
class Prepared:
    """A fit that is ready to run: a regressor, its untrained network, and its scaled data.

    `training` and `validation` hold inputs, targets and perhaps weights. `validation` is `None` if
    no rows are held out.
    """

    regressor: "NetworkRegressor"
    network: Network
    training: Batch
    validation: Batch | None
    patience: int
    max_epochs: int

    @property
    def plain_device(self) -> str | None:
        """The device, if nothing in this fit needs a Lightning `Trainer`."""
        regressor, device = self.regressor, str(self.regressor.accelerator)
        if regressor.logger or regressor.callbacks or regressor.trainer_options:
            return None
        require_device(device)
        return (
            available_device(device) if re.fullmatch(r"cpu|mps|(cuda|gpu)(:\d+)?", device) else None
        )

    def run(self) -> None:
        """Train this network alone, and store it in the regressor."""
        regressor, network = self.regressor, self.network
        best = KeepBest(self.training, self.validation, self.patience)
        optimizer: torch.optim.Optimizer | None
        if device := self.plain_device:
            optimizer = train_plainly(network, self.training, best, self.max_epochs, device)
        else:
            optimizer = train_by_trainer(network, self.training, best, self._trainer_options())
        best.restore(network)
        network.cpu().eval().zero_grad()
        network.earlier_state = None
        if regressor.warm_start and optimizer is not None:
            network.earlier_state = move_data_to_device(optimizer.state_dict(), "cpu")
        self.finish(best.training_losses, best.validation_losses)

    def _trainer_options(self) -> dict[str, Any]:
        """Return the arguments of this fit's Trainer."""
        regressor = self.regressor
        options = {
            "logger": regressor.logger,
            "max_epochs": self.max_epochs,
            "accelerator": regressor.accelerator,
            **(regressor.trainer_options or {}),
        }
        more_callbacks = as_list(options.get("callbacks"))
        options["callbacks"] = as_list(regressor.callbacks) + more_callbacks
        return options

    def finish(self, training_losses: list[float], validation_losses: list[float]) -> None:
        """Store the trained network in the regressor, with its losses for each epoch."""
        self.regressor.network_, self.regressor.n_iter_ = self.network, len(training_losses)
        self.regressor.loss_curve_ = training_losses
        self.regressor.validation_curve_ = validation_losses


class NetworkRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):
    """The base class of the network regressors.

    It scales the data, holds out validation rows, and trains the network that a subclass builds.
    """

    max_epochs: int
    validation_fraction: float
    patience: int
    random_state: Any
    dtype: str
    accelerator: str
    callbacks: Sequence[Callback] | None
    logger: Any
    trainer_options: dict[str, Any] | None
    warm_start: bool
    network_: Network
    _draws: Any  # the state from which the last fit drew its validation rows

    @abstractmethod
    def _network(self, inputs: int, outputs: int, seed: int) -> Network:
        """Return an untrained network for data of this size."""

    def _scaler(self) -> Any:
        return StandardScaler()

    def _scale_and_shift(self, scaler: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the arrays for which the fitted `scaler` computes `x * scale + shift`."""
        return 1 / scaler.scale_, -scaler.mean_ / scaler.scale_

    def _batch(self, columns: Batch, rows: np.ndarray) -> Batch:
        return tuple(each[rows] for each in columns)

    def _fitted_scaler(self, values: np.ndarray, weights: np.ndarray | None) -> Any:
        scaler = self._scaler().set_output(transform="default")
        is_weighted = weights is not None and isinstance(scaler, StandardScaler)
        with np.errstate(invalid="ignore"):  # a constant's weighted variance may round below 0
            return scaler.fit(values, sample_weight=weights) if is_weighted else scaler.fit(values)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network.

        Args:
            X: The inputs, shape (rows, inputs).
            y: The targets, shape (rows,) or (rows, outputs).
            sample_weight: How much each row counts. A row of weight 0 has no say, not even in the
                scaling or the validation loss.
        """
        self.prepare(X, y, sample_weight=sample_weight).run()
        return self

    def prepare(
        self,
        X: ArrayLike,
        y: ArrayLike,
        rows: np.ndarray | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Prepared:
        """Do all of `fit` except the training, and return the fit ready to run.

        `rows` holds the indices of the rows to train and validate on; by default all are used.
        """
        goes_on = self.warm_start and hasattr(self, "network_")
        if not goes_on:
            # If this fit fails, the last network must not answer through this fit's scaling.
            vars(self).pop("network_", None)
            vars(self).pop("_draws", None)
        inputs, targets = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, reset=not goes_on
        )
        is_single = targets.ndim == 1
        targets = targets.reshape(len(targets), -1).astype(np.float64)
        rows = np.arange(len(inputs)) if rows is None else rows
        rows, weights = _weighed(rows, sample_weight, len(inputs))
        generator = check_random_state(self.random_state)
        if goes_on and hasattr(self, "_draws"):  # the same rows must stay held out
            (generator := np.random.RandomState()).set_state(self._draws)
        elif (draws := generator.get_state(legacy=False))["bit_generator"] == "MT19937":
            self._draws = draws
        held_out, kept = self._split(rows, generator)
        seed = generator.randint(2**31 - 1)
        network = self._network(inputs.shape[1], targets.shape[1], seed)
        network.exact, network.minds_shape = getattr(self, "exact", False), False
        if goes_on:
            network.go_on_from(self.network_)
        else:
            self.input_scaler_, self.target_scaler_ = (
                self._fitted_scaler(values[kept], None if weights is None else weights[kept])
                for values in (inputs, targets)
            )
        self._single_target = is_single
        scaled = [self.input_scaler_.transform(inputs), self.target_scaler_.transform(targets)]
        columns = tuple(
            torch.tensor(each).to(network.dtype)
            for each in scaled + [weights] * (weights is not None)
        )
        return Prepared(
            self,
            network,
            self._batch(columns, kept),
            self._batch(columns, held_out) if len(held_out) else None,
            check_integer("patience", self.patience, 1, 10**9),
            check_integer("max_epochs", self.max_epochs, 1, 10**9),
        )

    def freeze(self) -> FrozenNetwork:
        """Return the trained network as plain arrays, with the scaling folded into its layers."""
        check_is_fitted(self, "network_")
        arrays = [p.detach().double().numpy().T.copy() for p in self.network_.parameters()]
        frozen = self._frozen_layers(arrays)
        weights, biases = frozen.weights, frozen.biases
        scale, shift = self._scale_and_shift(self.input_scaler_)
        weights[0], biases[0] = scale[:, None] * weights[0], biases[0] + shift @ weights[0]
        scale, shift = self._scale_and_shift(self.target_scaler_)
        weights[-1], biases[-1] = weights[-1] / scale, (biases[-1] - shift) / scale
        return frozen

    def _frozen_layers(self, arrays: list[np.ndarray]) -> FrozenNetwork:
        return FrozenNetwork(arrays[::2], arrays[1::2])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a prediction for each row of `X`, with the columns and units of the training `y`.

        The network runs on `accelerator`, or on the CPU if this machine does not have that device.
        """
        check_is_fitted(self, "network_")
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        x = torch.tensor(self.input_scaler_.transform(inputs)).to(self.network_.dtype)
        device = available_device(self.accelerator)
        network = self.network_ if device == "cpu" else copy.deepcopy(self.network_).to(device)
        blocks = x.split(_PREDICTION_BLOCK_ROWS) if isinstance(network, MFANN) else [x]
        with torch.no_grad():
            scaled = torch.cat([network(block.to(device)).cpu() for block in blocks])
        predictions = self.target_scaler_.inverse_transform(scaled.double().numpy())
        return predictions[:, 0] if self._single_target else predictions

    def _split(
        self, rows: np.ndarray, generator: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the validation rows, and those of the training rows."""
        fraction = check_number("validation_fraction", self.validation_fraction, 0, 0.99)
        order = generator.permutation(rows)
        count = min(round(fraction * len(rows)), len(rows) - 1)
        return np.sort(order[:count]), np.sort(order[count:])


def _weighed(
    rows: np.ndarray, sample_weight: ArrayLike | None, count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return those of `rows` that have a say, and weights with a mean of 1 unless all are equal."""
    if sample_weight is None:
        return rows, None
    weights = np.array(sample_weight, dtype=np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"sample_weight must have shape ({count},), not {weights.shape}")
    weights = np.full(count, weights)
    check_weights("sample_weight", torch.from_numpy(weights))
    if not len(rows := rows[weights[rows] > 0]):
        raise InputError("sample_weight is zero for every row that is counted")
    return rows, None if np.ptp(weights[rows]) == 0 else weights / weights[rows].mean()


class _LayeredRegressor(NetworkRegressor):
    hidden_units: int | Sequence[int]
    hidden_layers: int

    @abstractmethod
    def _optimizer_settings(self) -> dict[str, Any]:
        """Check and return the arguments that tell `MFANN` how to train."""

    def _network(self, inputs: int, outputs: int, seed: int) -> MFANN:
        widths = np.atleast_1d(self.hidden_units).tolist()
        widths = [check_integer("hidden_units", width, 1, 10_000) for width in widths]
        widths *= check_integer("hidden_layers", self.hidden_layers, 1, 100)
        layers = itertools.pairwise([inputs, *widths, outputs])
        if (weights := sum((fan_in + 1) * fan_out for fan_in, fan_out in layers)) > _MOST_WEIGHTS:
            raise InputError(f"the network has {weights:,} weights; the limit is {_MOST_WEIGHTS:,}")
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
            "learning_rate": check_number("learning_rate", self.learning_rate, 0, 1000),
            "momentum": check_number("momentum", self.momentum, 0, 1),
            "batch_size": check_integer("batch_size", self.batch_size, 1, 10**9),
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
