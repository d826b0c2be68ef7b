"""What all network regressors share: scaling the data, holding out rows, and running a fit."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from lightning.pytorch.utilities import move_data_to_device
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from somebus_sim.models.hardware import available_device, require_device
from somebus_sim.models.neural.modules.mfann import MFANN
from somebus_sim.models.neural.modules.network import Network
from somebus_sim.models.neural.training.early_stopping import KeepBest
from somebus_sim.models.neural.training.lightning_loop import as_list, train_with_lightning
from somebus_sim.models.neural.training.plain_loop import train_plainly
from somebus_sim.models.neural.training.task import Batch, TrainingTask
from somebus_sim.models.optimizers.problems.problem import check_weights
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.support.errors import InputError, check_integer, check_number

# Limits on the arguments, which lie far beyond any sensible value and catch only mistakes.
MAX_COUNT = 10**9
MAX_LEARNING_RATE = 1000
MAX_UNITS = 10_000

# A feed-forward network predicts so many rows at once, which bounds its memory.
_PREDICTION_ROWS = 2**16
# The accelerators that torch itself knows. Any other, such as `auto`, is left to Lightning.
_TORCH_DEVICE = re.compile(r"cpu|mps|(cuda|gpu)(:\d+)?")


@dataclass(frozen=True)
class PreparedFit(TrainingTask):
    """A fit that is ready to run, and the regressor that gets its result."""

    regressor: "NetworkRegressor"

    @property
    def plain_device(self) -> str | None:
        """The device to train on, or `None` if this fit needs a Lightning `Trainer`."""
        regressor = self.regressor
        if regressor.logger or regressor.callbacks or regressor.trainer_options:
            return None
        accelerator = str(regressor.accelerator)
        require_device(accelerator)
        if not _TORCH_DEVICE.fullmatch(accelerator):
            return None
        return available_device(accelerator)

    def run(self) -> None:
        """Train this network alone, and store it in the regressor."""
        best = KeepBest(self)
        device = self.plain_device
        if device is None:
            optimizer = train_with_lightning(self, best, self._trainer_options())
        else:
            optimizer = train_plainly(self, best, device)

        best.restore(self.network)
        self.network.cpu().eval().zero_grad()
        self.network.warm_start_state = None
        if self.regressor.warm_start and optimizer is not None:
            self.network.warm_start_state = move_data_to_device(optimizer.state_dict(), "cpu")
        self.finish(best.training_losses, best.validation_losses)

    def finish(self, training_losses: list[float], validation_losses: list[float]) -> None:
        """Store the trained network in the regressor, with its losses for each epoch."""
        self.regressor.network_ = self.network
        self.regressor.n_iter_ = len(training_losses)
        self.regressor.loss_curve_ = training_losses
        self.regressor.validation_curve_ = validation_losses

    def _trainer_options(self) -> dict[str, Any]:
        regressor = self.regressor
        options = {"logger": regressor.logger, "accelerator": regressor.accelerator}
        options |= regressor.trainer_options or {}
        options["callbacks"] = as_list(regressor.callbacks) + as_list(options.get("callbacks"))
        return options


class NetworkRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):
    """The base class of the network regressors. `MFANNRegressor` describes the attributes.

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
    exact: bool = False
    network_: Network
    # The state of the random generator from which the last fit drew its validation rows.
    _generator_state: Any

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
    ) -> PreparedFit:
        """Do all of `fit` except the training, and return the fit ready to run.

        `rows` holds the indices of the rows to train and validate on; by default all are used.
        """
        is_warm = self.warm_start and hasattr(self, "network_")
        if not is_warm:
            # If this fit fails, the last network must not answer through this fit's scaling.
            self.__dict__.pop("network_", None)
            self.__dict__.pop("_generator_state", None)

        inputs, given_targets = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, reset=not is_warm
        )
        targets = given_targets.reshape(len(inputs), -1).astype(np.float64)
        if rows is None:
            rows = np.arange(len(inputs))
        rows, weights = _weighted_rows(rows, sample_weight, len(inputs))
        generator = self._generator()
        validation_rows, training_rows = self._split(rows, generator)

        seed = generator.randint(2**31 - 1)
        network = self._network(inputs.shape[1], targets.shape[1], seed)
        network.exact = self.exact
        # A regressor claims no minimum, and saturated units would only give needless warnings.
        network.confirms_minimum = False
        if is_warm:
            network.go_on_from(self.network_)
        else:
            training_weights = None if weights is None else weights[training_rows]
            self.input_scaler_ = self._fit_scaler(inputs[training_rows], training_weights)
            self.target_scaler_ = self._fit_scaler(targets[training_rows], training_weights)
        self._single_target = given_targets.ndim == 1

        arrays = [self.input_scaler_.transform(inputs), self.target_scaler_.transform(targets)]
        if weights is not None:
            arrays.append(weights)
        all_rows = tuple(torch.tensor(array).to(network.dtype) for array in arrays)
        return PreparedFit(
            network=network,
            training=self._select(all_rows, training_rows),
            validation=self._select(all_rows, validation_rows) if len(validation_rows) else None,
            patience=check_integer("patience", self.patience, 1, MAX_COUNT),
            max_epochs=check_integer("max_epochs", self.max_epochs, 1, MAX_COUNT),
            regressor=self,
        )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a prediction for each row of `X`, with the columns and units of the training `y`.

        The network runs on `accelerator`, or on the CPU if this machine does not have that device.
        """
        check_is_fitted(self, "network_")
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        x = torch.tensor(self.input_scaler_.transform(inputs)).to(self.network_.dtype)
        device = available_device(self.accelerator)
        network = self.network_ if device == "cpu" else copy.deepcopy(self.network_).to(device)
        # A recurrent network must see its sequence whole.
        blocks = x.split(_PREDICTION_ROWS) if isinstance(network, MFANN) else [x]
        with torch.no_grad():
            scaled = torch.cat([network(block.to(device)).cpu() for block in blocks])
        predictions = self.target_scaler_.inverse_transform(scaled.double().numpy())
        return predictions[:, 0] if self._single_target else predictions

    def freeze(self) -> FrozenNetwork:
        """Return the trained network as plain arrays, with the scaling folded into its layers."""
        check_is_fitted(self, "network_")
        arrays = [p.detach().double().numpy().T.copy() for p in self.network_.parameters()]
        frozen = self._frozen_layers(arrays)

        scale, shift = self._scale_and_shift(self.input_scaler_)
        frozen.biases[0] = frozen.biases[0] + shift @ frozen.weights[0]
        frozen.weights[0] = scale[:, None] * frozen.weights[0]

        scale, shift = self._scale_and_shift(self.target_scaler_)
        frozen.biases[-1] = (frozen.biases[-1] - shift) / scale
        frozen.weights[-1] = frozen.weights[-1] / scale
        return frozen

    def _generator(self) -> np.random.RandomState:
        """Return the fit's random generator. A warm start must hold out the same rows as before."""
        if hasattr(self, "_generator_state"):
            generator = np.random.RandomState()
            generator.set_state(self._generator_state)
            return generator
        generator = check_random_state(self.random_state)
        state = generator.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":  # the only kind that a new RandomState takes
            self._generator_state = state
        return generator

    def _split(
        self, rows: np.ndarray, generator: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the validation rows, and those of the training rows."""
        fraction = check_number("validation_fraction", self.validation_fraction, 0, 0.99)
        order = generator.permutation(rows)
        count = min(round(fraction * len(rows)), len(rows) - 1)
        return np.sort(order[:count]), np.sort(order[count:])

    def _fit_scaler(self, values: np.ndarray, weights: np.ndarray | None) -> Any:
        scaler = self._scaler().set_output(transform="default")
        if weights is None or not isinstance(scaler, StandardScaler):
            return scaler.fit(values)
        with np.errstate(invalid="ignore"):  # a constant's weighted variance may round below 0
            return scaler.fit(values, sample_weight=weights)

    # What a subclass must or may change.

    @abstractmethod
    def _network(self, inputs: int, outputs: int, seed: int) -> Network:
        """Return an untrained network for data of this size."""

    def _scaler(self) -> Any:
        """Return an unfitted scaler for the inputs or the targets."""
        return StandardScaler()

    def _scale_and_shift(self, scaler: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the arrays for which the fitted `scaler` computes `x * scale + shift`."""
        return 1 / scaler.scale_, -scaler.mean_ / scaler.scale_

    def _select(self, all_rows: Batch, rows: np.ndarray) -> Batch:
        """Return a batch in which only these rows count."""
        return tuple(tensor[rows] for tensor in all_rows)

    def _frozen_layers(self, arrays: list[np.ndarray]) -> FrozenNetwork:
        """Return the frozen network with these parameters, which are in torch's order."""
        return FrozenNetwork(weights=arrays[::2], biases=arrays[1::2])


def _weighted_rows(
    rows: np.ndarray, sample_weight: ArrayLike | None, count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return those of `rows` whose weight is above 0, and the weights of all `count` rows.

    The weights are scaled so that those of the returned rows have a mean of 1. If those are all
    equal, the weights are `None`.
    """
    if sample_weight is None:
        return rows, None
    weights = np.array(sample_weight, dtype=np.float64)
    if weights.shape not in ((), (count,)):
        raise InputError(f"sample_weight must have shape ({count},), not {weights.shape}")
    weights = np.full(count, weights)
    check_weights("sample_weight", torch.from_numpy(weights))

    rows = rows[weights[rows] > 0]
    if not len(rows):
        raise InputError("sample_weight is zero for every row that is counted")
    if np.ptp(weights[rows]) == 0:
        return rows, None
    return rows, weights / weights[rows].mean()
