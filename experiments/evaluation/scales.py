"""The transform of a target: a model is fitted to its values, their logarithms or residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from somebus_sim.models.auto.regressor import AutoRegressor
from somebus_sim.models.correction import Baseline
from somebus_sim.models.spec import ModelSpec, error_for

# A predicted logarithm is cut off here, at about 1e100, so that even its square cannot overflow.
MAX_LOG = 230.0


@dataclass(frozen=True)
class Scale:
    """The transform between a target's values and those that a model is fitted to.

    Attributes:
        is_logarithmic: Whether the model is fitted to the logarithm, to minimize relative errors.
        is_never_negative: Whether predictions below 0 are raised to 0.
    """

    is_logarithmic: bool = False
    is_never_negative: bool = False

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return what the model is fitted to."""
        return np.log(values) if self.is_logarithmic else values

    def inverse_transform(self, predictions: np.ndarray) -> np.ndarray:
        """Return the model's predictions in the target's units."""
        if self.is_logarithmic:
            predictions = np.exp(predictions.clip(max=MAX_LOG))
        if self.is_never_negative:
            predictions = predictions.clip(min=0)
        return predictions


def prepare_model(
    spec: ModelSpec, error: str | None, y: np.ndarray, target: str, is_named: bool
) -> tuple[ModelSpec, Scale]:
    """Return the model and the scale with which to learn one target.

    `auto` is told which error matters, and transforms the target itself. Any other model is fitted
    to the logarithm only if the user asks for relative errors.

    Args:
        spec: The model.
        error: The error that matters, `relative` or `absolute`, or `None` if the user chose none.
        y: The target's values.
        target: The target's name, for messages.
        is_named: Whether the user named the model. The predictions of an estimator that the user
            passed in are never raised to 0.
    """
    kind_of_error = error_for(error, y, repr(target))
    is_never_negative = is_named and y.min() >= 0

    if isinstance(spec.estimator, AutoRegressor):
        keeps_its_error = error is None and spec.estimator.error is not None
        if not keeps_its_error:
            spec = spec.with_settings(error=kind_of_error)
        return spec, Scale(is_logarithmic=False, is_never_negative=is_never_negative)

    is_logarithmic = error is not None and kind_of_error == "relative"
    return spec, Scale(is_logarithmic, is_never_negative)


def with_features(inputs: pd.DataFrame, baseline: Baseline) -> pd.DataFrame:
    """Return some designs' inputs, followed by those that a prior adds."""
    # A table's own headings are texts, so these numbers are new among them.
    features = pd.DataFrame(baseline.features, inputs.index)
    return pd.concat([inputs, features], axis=1)


def for_residuals(spec: ModelSpec) -> ModelSpec:
    """Return the model that learns a correction's residuals, whose errors count as they are."""
    if isinstance(spec.estimator, AutoRegressor):
        return spec.with_settings(error="absolute")
    return spec


def minimizes_relative_error(spec: ModelSpec, scale: Scale) -> bool:
    """Say whether a result of `prepare_model` is for relative errors."""
    if isinstance(spec.estimator, AutoRegressor):
        return spec.estimator.error == "relative"
    return scale.is_logarithmic
