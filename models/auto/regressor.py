"""The `auto` model as a scikit-learn regressor."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from optuna.distributions import CategoricalDistribution, FloatDistribution
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from somebus_sim.models.auto.blending import blended
from somebus_sim.models.auto.members import Members, Sample
from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.intervals.extrapolation import Extrapolated
from somebus_sim.models.intervals.levels import between_levels
from somebus_sim.models.spec import ModelSpec, error_for
from somebus_sim.support.errors import InputError, check_number

_WEIGHTS_OPTIMISM = 1.2


@dataclass(eq=False, repr=False, kw_only=True)
class AutoRegressor(RegressorMixin, BaseEstimator):
    """An ensemble of regression models, weighted to minimize their error on held-out rows.

    Its members are Gaussian processes of several kernels, tree ensembles and a ridge regression,
    on the target, its logarithm and its reciprocal. With more than 2,500 distinct rows, the
    processes are fitted to a sample, and networks trained by Levenberg-Marquardt are added.

    Args:
        error: Which error to keep small: `relative` or `absolute`. By default it is relative if
            the target is always positive.
        robust: Whether to add Gaussian processes that discount outliers.
        boosting: Whether to add the tree ensembles.
        evenness: The strength of the ridge penalty that draws the members' weights towards
            equality.
        random_state: A seed or a NumPy `RandomState`, as in scikit-learn.
        accelerator: The device that trains the networks; see `MFANNRegressor`.
        dtype: The networks' floating-point type, `float64` or `float32`.

    Attributes:
        blend_: The fitted members and their weights.
        model_: The blend within the training ranges, and its trend outside them.
        spread_: The model of the errors that `predict_interval` uses.
        held_out_: The prediction for each training row by members that had not learned it, or NaN.
    """

    error: str | None = None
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
        is_relative = error_for(self.error, target) == "relative"
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        values = np.log(target) if is_relative else target.astype(float)
        # Merge repeated rows, so that no model is tested on a copy of one of its training rows.
        designs, design_of, repeats = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        if len(designs) < 2:
            raise InputError("auto needs at least two different designs")
        means = np.bincount(design_of, values) / repeats
        sample = Sample(designs, np.exp(means) if is_relative else means, repeats)
        network = {"accelerator": self.accelerator, "dtype": self.dtype}
        members, predicted = (
            Members(sample, seed, self.robust, network),
            np.full(len(designs), np.nan),
        )
        with config_context(assume_finite=True, skip_parameter_validation=True):
            fitted = members.fit(self.boosting, is_relative)
        self.blend_, predicted[members.tested], optimism = blended(
            fitted, sample.y[members.tested], is_relative, evenness
        )
        self.held_out_ = predicted[design_of]
        rows = ~np.isnan(self.held_out_)
        inside = between_levels(self.blend_, designs)
        spread = ConformalInterval.learn(
            inside, x[rows], target[rows], self.held_out_[rows], seed, is_relative, designs
        )
        # The weights were fitted to these rows too.
        optimism = optimism * (1 + _WEIGHTS_OPTIMISM / np.sqrt(len(members.tested)))
        self.spread_ = replace(spread, ends=optimism * spread.ends)
        assert spread.trend is not None
        self.model_ = Extrapolated(inside, spread.trend, min(self.blend_.floor, 0))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return predictions of shape (rows,) for `X` of shape (rows, inputs)."""
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, dtype=np.float64, reset=False))

    def predict_interval(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of central 90% intervals, each of shape (rows,)."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        band = self.spread_.predict(self.model_, x)
        return band.low.clip(self.model_.floor), band.high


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
        freeze=attrgetter("model_"),
        freeze_spread=attrgetter("spread_"),
    )
