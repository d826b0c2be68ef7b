"""Learn the probability that a run succeeds.

Two models each give a run a score. One is `auto`'s regression on +1 for success and −1 for failure,
which follows any shape. The other is a logistic regression, which carries a straight edge across
gaps. A logistic function of their held-out scores gives the probability (Platt, 1999).
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from somebus_sim.models.auto.regressor import AutoRegressor
from somebus_sim.models.saving.blends import Blend, Probability
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen, Linear
from somebus_sim.models.tuning.folds import assign_folds

_FOLDS = 5
_PLANE_SHARPNESS = 300  # scikit-learn's C; the edge of saturation is sharp, so the penalty is weak
_CALIBRATION_PENALTY = 0.05  # it keeps the weights finite if the scores separate the runs
# The intercept, the weight of `auto`'s score, and the weight of the plane's. The lower bound of
# `auto`'s weight keeps a few failures from being ignored.
_CALIBRATION_START = (0, 2, 0.3)
_CALIBRATION_BOUNDS = ((None, None), (1, None), (0, None))


def fit_feasibility(x: np.ndarray, succeeded: np.ndarray, seed: int) -> tuple[Frozen, float]:
    """Return a model of the probability, and its accuracy on held-out runs."""
    if succeeded.all():
        return Linear(np.zeros(x.shape[1]), 1.0), 1.0
    signs = np.where(succeeded, 1.0, -1.0)
    auto = AutoRegressor(error="absolute", robust=False, random_state=seed).fit(x, signs)

    cube = UnitCube.learn(x)
    unit = cube.apply(x)
    plane = Blend(cube, [_fit_plane(unit, succeeded)], np.ones(1))
    plane_scores = np.empty(len(x))
    fold_of = assign_folds(x, _FOLDS, seed)
    for fold in range(_FOLDS):
        is_held_out = fold_of == fold
        others_plane = _fit_plane(unit[~is_held_out], succeeded[~is_held_out])
        plane_scores[is_held_out] = others_plane.predict(unit[is_held_out])

    is_tested = ~np.isnan(auto.held_out_)
    scores = np.column_stack([auto.held_out_, plane_scores])[is_tested]
    intercept, weights = _calibrate(scores, signs[is_tested])
    is_right = (scores @ weights + intercept >= 0) == succeeded[is_tested]
    return Probability([auto.blend_, plane], weights, intercept), float(is_right.mean())


def _fit_plane(x: np.ndarray, succeeded: np.ndarray) -> Linear:
    """Return the log odds of a logistic regression, or 0 if all the runs ended alike."""
    if succeeded.all() or not succeeded.any():
        return Linear(np.zeros(x.shape[1]), 0.0)
    fitted = LogisticRegression(C=_PLANE_SHARPNESS, max_iter=1000).fit(x, succeeded)
    return Linear(fitted.coef_[0], fitted.intercept_.item())


def _calibrate(scores: np.ndarray, signs: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the intercept and the weights that turn the scores into log odds."""

    def penalized_log_loss(parameters: np.ndarray) -> float:
        log_odds = parameters[0] + scores @ parameters[1:]
        log_loss = np.logaddexp(0, -signs * log_odds).sum()
        return log_loss + _CALIBRATION_PENALTY * parameters @ parameters

    parameters = minimize(penalized_log_loss, _CALIBRATION_START, bounds=_CALIBRATION_BOUNDS).x
    return parameters[0], parameters[1:]
