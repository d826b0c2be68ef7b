"""`auto` as a scikit-learn regressor."""

from dataclasses import replace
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

_SMALLEST_WEIGHT = 0.04  # a lighter member would cost more time than it gains


class AutoRegressor(RegressorMixin, BaseEstimator):
    """A blend of models, weighted by their errors on rows that they did not see.

    Its members are Gaussian processes on the target and on its logarithm, boosted trees and a
    linear model. Above 2,500 designs the processes take a sample, and Levenberg-Marquardt networks
    join.

    Args:
        robust: Add processes that discount outliers.
        boosting: Add boosted trees.
        evenness: How strongly the weights are drawn towards equal ones.
        accelerator, dtype: For the networks; see `MFANNRegressor`.
    """

    def __init__(
        self,
        *,
        robust: bool = True,
        boosting: bool = True,
        evenness: float = 0.01,
        random_state: Any = None,
        accelerator: str = "cpu",
        dtype: str = "float64",
    ) -> None:
        self.robust = robust
        self.boosting = boosting
        self.evenness = evenness
        self.random_state = random_state
        self.accelerator = accelerator
        self.dtype = dtype

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        evenness = check_number("evenness", self.evenness, 0, 1000)
        seed, cube = check_random_state(self.random_state).randint(2**31 - 1), UnitCube.learn(x)
        # A repeated design must be left out whole, or its error would look like mere noise.
        designs, design_of, repeats = np.unique(
            cube.apply(x), axis=0, return_inverse=True, return_counts=True
        )
        if len(designs) < 2:
            raise InputError("auto needs at least two different designs")
        sample = Sample(designs, np.bincount(design_of, target) / repeats, repeats)
        network = {"accelerator": self.accelerator, "dtype": self.dtype}
        members = Members(sample, seed, self.robust, network)
        models, unseen = zip(*members.fit(self.boosting), strict=True)
        weights = _weights(np.array(unseen) - sample.y[members.tested], evenness)
        used = np.flatnonzero(weights)
        self.blend_ = Blend(cube, [models[each] for each in used], weights[used])
        predicted = np.full(len(designs), np.nan)
        predicted[members.tested] = weights @ np.array(unseen)
        rows = np.isin(design_of, members.tested)
        spread = Spread.learn(self.blend_, x[rows], target[rows], predicted[design_of[rows]], seed)
        # The length scales and weights saw those rows. This made up for it on Friedman's problems.
        optimism = 1 + min(np.sqrt((x.shape[1] + 4) / rows.sum()), 1) / 3
        self.spread_ = replace(spread, ends=optimism * spread.ends)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.blend_.predict(validate_data(self, X, dtype=np.float64, reset=False))

    def predict_interval(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends of central 90% intervals."""
        predicted = self.predict(X)
        return self.spread_.interval(np.asarray(X, float), predicted)


def _weights(errors: np.ndarray, evenness: float) -> np.ndarray:
    """The least squared error from weights that are not negative and sum to 1."""
    count = len(errors)
    errors = errors / (np.linalg.norm(errors, axis=1).min() or 1)
    rows = np.vstack([errors.T, np.sqrt(evenness) * np.eye(count), np.ones(count)])
    # Any solution is a multiple of the one whose weights sum to 1.
    weights = nnls(rows, (np.arange(len(rows)) == len(rows) - 1).astype(float))[0]
    weights[weights < _SMALLEST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def auto_spec() -> ModelSpec:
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
