"""The classical regressions: multiple linear regression, and support vector regression (SVR).

An SVR is fitted to inputs scaled to [0, 1] and to a standardized target. Its searches stop at a
cost C of 100. A higher one gains little there, and makes a fit take seconds, not milliseconds.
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

from somebus_sim.models.classical.rough_svr import can_solve, rough_predictions
from somebus_sim.models.saving.frozen import KernelSum, Linear
from somebus_sim.models.spec import ModelSpec

# The names that `set_params` gives the SVR's settings, inside its two scalers.
_PREFIX = "regressor__svr__"
COST = _PREFIX + "C"
EPSILON = _PREFIX + "epsilon"
GAMMA = _PREFIX + "gamma"
_MAX_SVR_ROWS = 10_000  # with more rows, a hyperparameter search takes hours


def mlr_spec() -> ModelSpec:
    """Return the `mlr` model: ordinary least squares, which has no settings to search.

    The inputs are standardized first. Otherwise the solver would discard a column of small numbers
    as rounding noise when another column holds large ones.
    """
    return ModelSpec(make_pipeline(StandardScaler(), LinearRegression()), freeze=_freeze_mlr)


def rbf_spec() -> ModelSpec:
    """Return the `svr-rbf` model: SVR with a radial basis function (Gaussian) kernel."""
    return ModelSpec(
        _scaled(SVR(kernel="rbf", C=10.0, epsilon=0.03, gamma=1.0)),
        space={
            COST: FloatDistribution(1, 100, log=True),
            EPSILON: FloatDistribution(0.01, 0.2, log=True),
            GAMMA: FloatDistribution(0.1, 4, log=True),
        },
        grid={COST: (1.0, 10.0, 100.0), EPSILON: (0.01, 0.03, 0.1), GAMMA: (0.1, 0.3, 1.0, 3.0)},
        trials=12,
        max_rows=_MAX_SVR_ROWS,
        freeze=_freeze_svr,
    )


def linear_spec() -> ModelSpec:
    """Return the `svr-linear` model: SVR with a linear kernel."""
    return ModelSpec(
        _scaled(SVR(kernel="linear", C=1.0, epsilon=0.3)),
        space={
            COST: FloatDistribution(0.03, 10, log=True),
            EPSILON: FloatDistribution(0.03, 1, log=True),
        },
        grid={COST: (0.1, 1.0, 10.0), EPSILON: (0.03, 0.1, 0.3, 1.0)},
        trials=6,
        max_rows=_MAX_SVR_ROWS,
        freeze=_freeze_svr,
    )


def on_unit_inputs(svr: SVR) -> Pipeline:
    """Return a pipeline that scales each input to [0, 1] and then applies `svr`."""
    return make_pipeline(MinMaxScaler(), svr)


class ScaledFold:
    """One split's rows, scaled once for all of a search's trials of an SVR of this module.

    It gives the estimator's own predictions, without a pipeline that costs as much as a small fit.
    """

    def __init__(self, estimator: Any, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> None:
        input_scaler = clone(estimator.regressor[0])
        self._x = input_scaler.fit_transform(x)
        self._test = input_scaler.transform(test)
        self._target_scaler = clone(estimator.transformer)
        self._y = self._target_scaler.fit_transform(y[:, None])[:, 0]
        self._settings = estimator.regressor[1].get_params()

    @staticmethod
    def suits(estimator: Any, settings: Iterable[str]) -> bool:
        """Return whether this is such an SVR, and the settings are all the SVR's own."""
        if type(estimator) is not TransformedTargetRegressor:
            return False
        if type(estimator.transformer) is not StandardScaler:
            return False
        steps = [type(step) for _, step in getattr(estimator.regressor, "steps", ())]
        return steps == [MinMaxScaler, SVR] and all(name.startswith(_PREFIX) for name in settings)

    def predict(self, settings: Mapping[str, Any], is_rough: bool = False) -> np.ndarray:
        """Fit with these settings, and return the predictions for the test rows.

        If `is_rough`, a quicker and less exact solver may be used.
        """
        changes = {name.removeprefix(_PREFIX): value for name, value in settings.items()}
        own = self._settings | changes
        if is_rough and can_solve(own, len(self._y)):
            scaled = rough_predictions(own, self._x, self._y, self._test)
        else:
            scaled = SVR(**own).fit(self._x, self._y).predict(self._test)
        return self._target_scaler.inverse_transform(scaled[:, None])[:, 0]


def _scaled(svr: SVR) -> TransformedTargetRegressor:
    return TransformedTargetRegressor(
        on_unit_inputs(svr), transformer=StandardScaler(), check_inverse=False
    )


def _freeze_mlr(fitted: Pipeline) -> Linear:
    """Fold the scaling of the inputs into the slopes."""
    scaler, regression = fitted
    slopes = regression.coef_ / scaler.scale_
    return Linear(slopes, regression.intercept_ - slopes @ scaler.mean_)


def _freeze_svr(fitted: TransformedTargetRegressor) -> Linear | KernelSum:
    """Fold the scaling of the inputs and of the target into the support vectors' weights."""
    input_scaler, svr = fitted.regressor_
    target_scale = fitted.transformer_.scale_[0]
    intercept = svr.intercept_[0] * target_scale + fitted.transformer_.mean_[0]
    if svr.kernel == "linear":
        slopes = svr.coef_[0] * target_scale
        return Linear(slopes * input_scaler.scale_, intercept + slopes @ input_scaler.min_)
    return KernelSum(
        kernel="gaussian",
        centres=(svr.support_vectors_ - input_scaler.min_) / input_scaler.scale_,
        inverse_length_scales=np.sqrt(svr.gamma) * input_scaler.scale_[None],
        weights=svr.dual_coef_ * target_scale,
        intercept=intercept,
    )
