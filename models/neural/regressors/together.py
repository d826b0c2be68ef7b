"""Fit many regressors at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

from numpy.typing import ArrayLike

from somebus_sim.models.neural.regressors.base import NetworkRegressor, PreparedFit
from somebus_sim.models.neural.regressors.mfann import MFANNRegressor, MFANNSGDRegressor
from somebus_sim.models.neural.training.batches import MarquardtBatch, MomentumBatch, NetworkBatch
from somebus_sim.support.errors import InputError

Regressor = TypeVar("Regressor", bound=NetworkRegressor)

# The regressors that can train in a batch. A subclass may have changed anything, so it cannot.
_BATCH_TYPES: dict[type, type[NetworkBatch]] = {
    MFANNRegressor: MarquardtBatch,
    MFANNSGDRegressor: MomentumBatch,
}
# The most entries of a batch's Gram matrices and activations: 1 GB in float64.
_MAX_BATCH_ENTRIES = 2**27
# A round holds about so many copies of each network's activations.
_ACTIVATION_COPIES = 3
# A batch holds each Jacobian whole, so on a GPU a network with a larger one trains alone.
_MAX_JACOBIAN_ENTRIES = 2**24
# With more multiplications than this to form JᵀJ, one network alone keeps a CPU's core busy.
_MAX_CPU_WORK = 5e7


def fit_together(
    regressors: Iterable[Regressor], data: Iterable[tuple[ArrayLike, ArrayLike]]
) -> list[Regressor]:
    """Fit many regressors at once, each to its own data, and return them in a list.

    Each `MFANNRegressor` and `MFANNSGDRegressor` trains in a batch with those of its shape,
    wherever that is faster. Each keeps its own rows, settings and early stopping, so the results
    differ from those of `fit` only by rounding.

    Args:
        regressors: The regressors, which are fitted in place. Each must be a separate object.
        data: A pair `(X, y)` for each regressor, as its `fit` takes them.
    """
    regressors = list(regressors)
    data = list(data)
    distinct = {id(regressor) for regressor in regressors}
    if not len(distinct) == len(regressors) == len(data):
        raise InputError("give each pair of inputs and targets a regressor of its own")

    alike: dict[Hashable, list[PreparedFit]] = defaultdict(list)
    for regressor, (x, y) in zip(regressors, data, strict=True):
        fit = regressor.prepare(x, y)
        if _gains_from_batch(fit):
            alike[_batch_key(fit)].append(fit)
        else:
            fit.run()

    for fits in alike.values():
        size = _networks_per_batch(fits[0])
        for start in range(0, len(fits), size):
            _train_batch(fits[start : start + size])
    return regressors


def _gains_from_batch(fit: PreparedFit) -> bool:
    regressor = fit.regressor
    if type(regressor) not in _BATCH_TYPES or regressor.warm_start or not fit.plain_device:
        return False
    weights = _count_weights(fit)
    residuals = fit.training[1].numel()
    if regressor.accelerator == "cpu":
        return weights**2 * residuals <= _MAX_CPU_WORK
    return weights * max(weights, residuals) <= _MAX_JACOBIAN_ENTRIES


def _batch_key(fit: PreparedFit) -> Hashable:
    """Return what the fits in one batch must have in common."""
    regressor = fit.regressor
    shapes = tuple(parameter.shape for parameter in fit.network.parameters())
    rows = len(fit.training[0])
    # SGD's mini-batches must line up. Levenberg-Marquardt pads the rows, by at most a factor of 2.
    is_sgd = isinstance(regressor, MFANNSGDRegressor)
    size = (rows, fit.network.hparams["batch_size"]) if is_sgd else rows.bit_length()
    has_validation = fit.validation is not None
    return type(regressor), shapes, size, regressor.accelerator, regressor.dtype, has_validation


def _networks_per_batch(fit: PreparedFit) -> int:
    rows, inputs = fit.training[0].shape
    units = sum(fit.network.hparams["hidden_units"]) + fit.network.hparams["outputs"]
    activations = rows * (inputs + units)
    entries = _count_weights(fit) ** 2 + _ACTIVATION_COPIES * activations
    return max(1, _MAX_BATCH_ENTRIES // entries)


def _count_weights(fit: PreparedFit) -> int:
    return sum(parameter.numel() for parameter in fit.network.parameters())


def _train_batch(fits: list[PreparedFit]) -> None:
    batch_type = _BATCH_TYPES[type(fits[0].regressor)]
    batch = batch_type(fits, fits[0].plain_device or "cpu")
    batch.train()
    batch.restore_best()
    for fit, (training_losses, validation_losses) in zip(fits, batch.loss_curves(), strict=True):
        fit.finish(training_losses, validation_losses)
