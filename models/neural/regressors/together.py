"""Fit many regressors at once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike
from torch.nn.utils import vector_to_parameters

from somebus_sim.models.neural.regressors.batch import MarquardtBatch, MomentumBatch
from somebus_sim.models.neural.regressors.mfann import (
    MFANNRegressor,
    MFANNSGDRegressor,
    NetworkRegressor,
    Prepared,
)
from somebus_sim.support.errors import InputError

Regressor = TypeVar("Regressor", bound=NetworkRegressor)

_BATCH_ENTRIES = 2**27  # limits the memory of a batch's Gram matrices and activations
_JACOBIAN_ENTRIES = 2**24  # a batch holds each Jacobian whole, so larger networks train alone
_CPU_WORK = 5e7  # multiplications to form JᵀJ; above this, one network keeps a core busy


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
    regressors, data = list(regressors), list(data)
    if len({*map(id, regressors)}) != len(data) or len(regressors) != len(data):
        raise InputError("give each pair of inputs and targets a regressor of its own")
    batches: dict[Any, list[Prepared]] = defaultdict(list)
    for regressor, (x, y) in zip(regressors, data, strict=True):
        fit = regressor.prepare(x, y)
        shapes = tuple(parameter.shape for parameter in fit.network.parameters())
        if _gains_from_batch(fit, sum(map(torch.Size.numel, shapes))):
            kind = (regressor.accelerator, regressor.dtype, fit.validation is None)
            # Levenberg-Marquardt can pad the rows, but SGD's mini-batches must line up.
            rows, size = len(fit.training[0]), fit.network.hparams["batch_size"]
            batches[shapes, (rows, size) if size else rows.bit_length(), kind].append(fit)
        else:
            fit.run()
    for members in batches.values():
        fit = members[0]
        weights = sum(parameter.numel() for parameter in fit.network.parameters())
        widths = sum(len(each) for each in fit.network.parameters() if each.dim() == 1)
        activations = fit.training[0].numel() + widths * len(fit.training[0])
        size = max(1, _BATCH_ENTRIES // (weights**2 + 3 * activations))
        for start in range(0, len(members), size):
            _train(members[start : start + size])
    return regressors


def _gains_from_batch(fit: Prepared, weights: int) -> bool:
    regressor, residuals = fit.regressor, fit.training[1].numel()
    if (
        type(regressor) not in (MFANNRegressor, MFANNSGDRegressor)
        or regressor.warm_start
        or not fit.plain_device
    ):
        return False
    if regressor.accelerator == "cpu":
        return weights**2 * residuals <= _CPU_WORK
    return weights * max(weights, residuals) <= _JACOBIAN_ENTRIES


def _train(members: list[Prepared]) -> None:
    kind = MarquardtBatch if type(members[0].regressor) is MFANNRegressor else MomentumBatch
    batch = kind(members, members[0].plain_device or "cpu")
    batch.train()
    networks, is_epoch, *curves = (
        torch.cat(each).cpu() for each in zip(*batch.history, strict=True)
    )
    networks, losses, monitored = (each[is_epoch] for each in (networks, *curves))
    epochs_of = networks.argsort(stable=True).split(networks.bincount().tolist())
    for fit, best, own in zip(members, batch.best.cpu(), epochs_of, strict=True):
        vector_to_parameters(best.clone(), fit.network.eval().parameters())
        validation_losses = [] if fit.validation is None else monitored[own].tolist()
        fit.finish(losses[own].tolist(), validation_losses)
