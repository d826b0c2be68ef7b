"""Support vector regression (SVR) on inputs scaled to [0, 1] and a standardized target.

The searches stop at a cost C of 100. A higher one gains little on a standardized target, and makes
a fit take seconds instead of milliseconds.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR

from somebus_sim.models.saving.frozen import KernelSum, Linear
from somebus_sim.models.spec import ModelSpec

_PREFIX = "regressor__svr__"
COST, TUBE, GAMMA = (_PREFIX + name for name in ("C", "epsilon", "gamma"))
_MAX_ROWS = 10_000  # with more rows, a hyperparameter search takes hours


def on_unit_inputs(svr: SVR) -> Pipeline:
    """Return a pipeline that scales each input to [0, 1] and then applies `svr`."""
    return make_pipeline(MinMaxScaler(), svr)


def _scaled(svr: SVR) -> TransformedTargetRegressor:
    return TransformedTargetRegressor(
        on_unit_inputs(svr), transformer=StandardScaler(), check_inverse=False
    )


class ScaledFold:
    """One split's rows, scaled once for all of a search's trials of an SVR of this module.

    It gives the estimator's own predictions, without a pipeline that costs as much as a small fit.
    """

    def __init__(self, estimator: Any, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> None:
        inputs, self._target = clone(estimator.regressor[0]), clone(estimator.transformer)
        self._x, self._test = inputs.fit_transform(x), inputs.transform(test)
        self._y = self._target.fit_transform(y[:, None])[:, 0]
        self._settings = estimator.regressor[1].get_params()

    @staticmethod
    def suits(estimator: Any, settings: Iterable[str]) -> bool:
        """Return whether this is such an SVR, and the settings are all the SVR's own."""
        if type(estimator) is not TransformedTargetRegressor:
            return False
        steps = [step for _, step in getattr(estimator.regressor, "steps", ())]
        kinds = [*map(type, steps), type(estimator.transformer)]
        return kinds == [MinMaxScaler, SVR, StandardScaler] and all(
            name.startswith(_PREFIX) for name in settings
        )

    def predict(self, settings: Mapping[str, Any]) -> np.ndarray:
        """Fit with these settings, and return the predictions for the test rows."""
        own = {name.removeprefix(_PREFIX): value for name, value in settings.items()}
        scaled = SVR(**self._settings | own).fit(self._x, self._y).predict(self._test)
        return self._target.inverse_transform(scaled[:, None])[:, 0]


def _freeze(fitted: TransformedTargetRegressor) -> Linear | KernelSum:
    """Fold the scaling of the inputs and of the target into the support vectors' weights."""
    (inputs, svr), target = fitted.regressor_, fitted.transformer_
    scale = target.scale_[0]
    intercept = svr.intercept_[0] * scale + target.mean_[0]
    if svr.kernel == "linear":
        slopes = svr.coef_[0] * scale
        return Linear(slopes * inputs.scale_, intercept + slopes @ inputs.min_)
    centres = (svr.support_vectors_ - inputs.min_) / inputs.scale_
    stretches = np.sqrt(svr.gamma) * inputs.scale_[None]
    return KernelSum("gaussian", centres, stretches, svr.dual_coef_ * scale, intercept)


def rbf_spec() -> ModelSpec:
    """Return the `svr-rbf` model: SVR with a radial basis function (Gaussian) kernel."""
    return ModelSpec(
        _scaled(SVR(kernel="rbf", C=10.0, epsilon=0.03, gamma=1.0)),
        space={
            COST: FloatDistribution(1, 100, log=True),
            TUBE: FloatDistribution(0.01, 0.2, log=True),
            GAMMA: FloatDistribution(0.1, 4, log=True),
        },
        grid={COST: (1.0, 10.0, 100.0), TUBE: (0.01, 0.03, 0.1), GAMMA: (0.1, 0.3, 1.0, 3.0)},
        trials=12,
        max_rows=_MAX_ROWS,
        freeze=_freeze,
    )


def linear_spec() -> ModelSpec:
    """Return the `svr-linear` model: SVR with a linear kernel."""
    return ModelSpec(
        _scaled(SVR(kernel="linear", C=1.0, epsilon=0.3)),
        space={
            COST: FloatDistribution(0.03, 10, log=True),
            TUBE: FloatDistribution(0.03, 1, log=True),
        },
        grid={COST: (0.1, 1.0, 10.0), TUBE: (0.03, 0.1, 0.3, 1.0)},
        trials=6,
        max_rows=_MAX_ROWS,
        freeze=_freeze,
    )


def mlr_spec() -> ModelSpec:
    """Return the `mlr` model: ordinary least squares, which has no settings to search.

    The inputs are standardized first. Otherwise the solver would discard a column of small numbers
    as rounding noise when another column holds large ones.
    """
    return ModelSpec(make_pipeline(StandardScaler(), LinearRegression()), freeze=_freeze_linear)


def _freeze_linear(fitted: Pipeline) -> Linear:
    scaler, linear = fitted
    slopes = linear.coef_ / scaler.scale_
    return Linear(slopes, linear.intercept_ - slopes @ scaler.mean_)
