"""How a model treats its target, given the error that matters."""

from dataclasses import dataclass

import numpy as np

from somebus_sim.models.auto.regressor import AutoRegressor
from somebus_sim.models.spec import ModelSpec, error_for

MAX_LOG = 230.0  # a prediction's logarithm is cut off here, so that it cannot overflow


@dataclass(frozen=True)
class Scale:
    """Whether a model is fitted to the logarithm, and whether its predictions stop at 0."""

    is_logarithmic: bool = False
    is_never_negative: bool = False

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return what the model is fitted to."""
        return np.log(values) if self.is_logarithmic else values

    def inverse_transform(self, predictions: np.ndarray) -> np.ndarray:
        """Return the model's predictions in the target's units."""
        values = np.exp(predictions.clip(max=MAX_LOG)) if self.is_logarithmic else predictions
        return values.clip(0) if self.is_never_negative else values


def prepare_model(
    spec: ModelSpec, error: str | None, y: np.ndarray, target: str, is_named: bool
) -> tuple[ModelSpec, Scale]:
    """Set a model up for a target and an `error`, which is `None` if the user chose none.

    `auto` chooses its own transforms. Any other model stays what its name says, unless relative
    errors are asked for. An estimator that was passed in, and not named, also keeps its own signs.
    """
    chosen, has_floor = error_for(error, y, repr(target)), is_named and y.min() >= 0
    if isinstance(spec.estimator, AutoRegressor):
        is_settled = error is None and spec.estimator.error is not None
        return spec if is_settled else spec.with_settings(error=chosen), Scale(False, has_floor)
    return spec, Scale(error is not None and chosen == "relative", has_floor)
