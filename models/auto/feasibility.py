"""Learn the chance that a run succeeds."""

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from somebus_sim.models.auto.regressor import AutoRegressor
from somebus_sim.models.saving.blends import Blend, Chance
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import Frozen, Linear
from somebus_sim.models.tuning.folds import assign_folds

_FOLDS, _PENALTY = 5, 0.05


def fit_chance(x: np.ndarray, succeeded: np.ndarray, seed: int) -> tuple[Frozen, float]:
    """Return a model of the chance, and the share of held-out runs that it puts on the right side.

    Two scores are weighed by their held-out values. One is `auto`'s regression on ±1, which follows
    any shape. The other is a logistic regression's, which carries a straight edge across gaps.
    """
    if succeeded.all():
        return Linear(np.zeros(x.shape[1]), 1.0), 1.0
    curved = AutoRegressor(error="absolute", robust=False, random_state=seed).fit(
        x, 2.0 * succeeded - 1
    )
    cube, straight = UnitCube.learn(x), np.empty(len(x))
    unit, fold_of = cube.apply(x), assign_folds(x, _FOLDS, seed)
    for fold in range(_FOLDS):
        is_tested = fold_of == fold
        straight[is_tested] = _plane(unit[~is_tested], succeeded[~is_tested]).predict(
            unit[is_tested]
        )
    tested = ~np.isnan(curved.held_out_)
    scores, signs = (
        np.column_stack([curved.held_out_, straight])[tested],
        2.0 * succeeded[tested] - 1,
    )

    def loss(link: np.ndarray) -> float:
        return (
            np.logaddexp(0, -signs * (scores @ link[1:] + link[0])).sum() + _PENALTY * link @ link
        )

    # The lower bound keeps a few failures from being ignored.
    link = minimize(loss, [0, 2, 0.3], bounds=[(None, None), (1, None), (0, None)]).x
    plane = Blend(cube, [_plane(unit, succeeded)], np.ones(1))
    is_right = (scores @ link[1:] + link[0] >= 0) == (signs > 0)
    return Chance([curved.blend_, plane], link[1:], link[0]), float(is_right.mean())


def _plane(x: np.ndarray, succeeded: np.ndarray) -> Linear:
    if succeeded.all() or not succeeded.any():
        return Linear(np.zeros(x.shape[1]), 0.0)
    fitted = LogisticRegression(C=300, max_iter=1000).fit(x, succeeded)
    return Linear(fitted.coef_[0], fitted.intercept_.item())
