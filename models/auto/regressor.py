"""The `auto` model as a scikit-learn regressor."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from optuna.distributions import CategoricalDistribution, FloatDistribution
from scipy.optimize import nnls
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from somebus_sim.models.auto.members import Members, Sample
from somebus_sim.models.saving.frozen import Blend, UnitCube
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.spread import Spread
from somebus_sim.support.errors import InputError, check_number

_SMALLEST_WEIGHT = 0.04  # a member with less weight would slow prediction for little gain


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(RegressorMixin, BaseEstimator):
    """An ensemble of regression models, weighted to minimize their error on held-out rows.

    Its members are Gaussian processes on the target and on its logarithm, gradient-boosted trees
    and a ridge regression. With more than 2,500 distinct rows, the Gaussian processes are fitted to
    a sample, and networks trained by Levenberg-Marquardt are added.

    Args:
        robust: Whether to add Gaussian processes that discount outliers.
        boosting: Whether to add gradient-boosted trees.
        evenness: The strength of the ridge penalty that draws the members' weights towards
            equality.
        random_state: A seed or a NumPy `RandomState`, as in scikit-learn.
        accelerator: The device that trains the networks; see `MFANNRegressor`.
        dtype: The networks' floating-point type, `float64` or `float32`.

    Attributes:
        blend_: The fitted members and their weights.
        spread_: The model of the errors that `predict_interval` uses.
    """

    robust: bool = True
    boosting: bool = True
    evenness: float = 0.01
    random_state: Any = None
    accelerator: str = "cpu"
    dtype: str = "float64"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the ensemble to `X`, shape (rows, inputs), and `y`, shape (rows,)."""
        x, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        evenness = check_number("evenness", self.evenness, 0, 1000)
        seed, cube = check_random_state(self.random_state).randint(2**31 - 1), UnitCube.learn(x)
        # Merge repeated rows, so that no model is tested on a copy of one of its training rows.
        designs, design_of, repeats = np.unique(
            cube.apply(x), axis=0, return_inverse=True, return_counts=True
        )
        if len(designs) < 2:
            raise InputError("auto needs at least two different designs")
        sample = Sample(designs, np.bincount(design_of, target) / repeats, repeats)
        network = {"accelerator": self.accelerator, "dtype": self.dtype}
        members = Members(sample, seed, self.robust, network)
        models, held_out = zip(*members.fit(self.boosting), strict=True)
        weights = _blend_weights(np.array(held_out) - sample.y[members.tested], evenness)
        used = np.flatnonzero(weights)
        self.blend_ = Blend(cube, [models[each] for each in used], weights[used])
        predicted = np.full(len(designs), np.nan)
        predicted[members.tested] = weights @ np.array(held_out)
        rows = np.isin(design_of, members.tested)
        spread = Spread.learn(self.blend_, x[rows], target[rows], predicted[design_of[rows]], seed)
        # Widen the intervals, because the length scales and weights were fitted to these rows too.
        optimism = 1 + min(np.sqrt((x.shape[1] + 4) / rows.sum()), 1) / 3
        self.spread_ = replace(spread, ends=optimism * spread.ends)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return predictions of shape (rows,) for `X` of shape (rows, inputs)."""
        check_is_fitted(self)
        return self.blend_.predict(validate_data(self, X, dtype=np.float64, reset=False))

    def predict_interval(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of central 90% intervals, each of shape (rows,)."""
        predicted = self.predict(X)
        return self.spread_.interval(np.asarray(X, float), predicted)


def _blend_weights(errors: np.ndarray, evenness: float) -> np.ndarray:
    """Return the non-negative weights with sum 1 that give the blend the least squared error.

    `errors` has shape (members, rows). `evenness` is a ridge penalty on the weights.
    """
    count = len(errors)
    errors = errors / (np.linalg.norm(errors, axis=1).min() or 1)
    rows = np.vstack([errors.T, np.sqrt(evenness) * np.eye(count), np.ones(count)])
    # The last row only pulls the sum towards 1, but rescaling then gives the exact solution.
    weights = nnls(rows, (np.arange(len(rows)) == len(rows) - 1).astype(float))[0]
    weights[weights < _SMALLEST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def auto_spec() -> ModelSpec:
    """Return the `auto` model: an `AutoRegressor` and its search space."""
    either = CategoricalDistribution((True, False))
    return ModelSpec(
        AutoRegressor(),
        space={
            "robust": either,
            "boosting": either,
            "evenness": FloatDistribution(1e-3, 1, log=True),
        },
        grid={"robust": (True, False), "boosting": (True, False)},
        trials=6,
        searched=False,
        freeze=attrgetter("blend_"),
        freeze_spread=attrgetter("spread_"),
    )
