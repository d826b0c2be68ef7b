"""From a fitted built-in estimator to its frozen form."""

from typing import Any

import numpy as np

from somebus_sim.models.saving.frozen import Frozen, KernelSum, Linear
from somebus_sim.models.saving.network import FrozenNetwork


def freeze(estimator: Any) -> Frozen:
    if hasattr(estimator, "blend_"):
        return estimator.blend_
    if hasattr(estimator, "network_"):
        return FrozenNetwork.of(estimator)
    if hasattr(estimator, "regressor_"):
        return _support_vectors(estimator)
    scaler, linear = estimator
    slopes = linear.coef_ / scaler.scale_
    return Linear(slopes, linear.intercept_ - slopes @ scaler.mean_)


def _support_vectors(estimator: Any) -> Frozen:
    (inputs, svr), target = estimator.regressor_, estimator.transformer_
    scale = target.scale_[0]
    intercept = svr.intercept_[0] * scale + target.mean_[0]
    if svr.kernel == "linear":
        slopes = svr.coef_[0] * scale
        return Linear(slopes * inputs.scale_, intercept + slopes @ inputs.min_)
    centres = (svr.support_vectors_ - inputs.min_) / inputs.scale_
    stretches = np.sqrt(svr.gamma) * inputs.scale_[None]
    return KernelSum("gaussian", centres, stretches, svr.dual_coef_ * scale, intercept)
