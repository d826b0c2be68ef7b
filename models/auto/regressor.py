"""The `auto` model as a scikit-learn regressor."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from optuna.distributions import CategoricalDistribution, FloatDistribution
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags, check_array, check_random_state, check_X_y
from sklearn.utils.validation import check_is_fitted, validate_data

from somebus_sim.models.auto.blending import blended
from somebus_sim.models.auto.members import Members, Sample
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.intervals.conformal import DEFAULT_LEVEL, ConformalInterval
from somebus_sim.models.intervals.extrapolation import Extrapolated
from somebus_sim.models.intervals.levels import between_levels, without_rounding
from somebus_sim.models.spec import ModelSpec, error_for
from somebus_sim.support.errors import InputError, check_number, check_share
from somebus_sim.support.text import short_list

_ONE_DEVIATION = 0.6827  # the share of a normal distribution that lies so near its mean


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
        interval_: The conformal interval that `predict_interval` uses.
        held_out_: The prediction for each training row by members that had not learned it, or NaN.
        encoding_: The categories of a data frame's columns, or `None` if all held numbers.
        unseen_: The encoded columns of the categories that were declared, but that no row had.
        estimators_: With several outputs, an `AutoRegressor` for each, which has the first three.
    """

    error: str | None = None
    robust: bool = True
    boosting: bool = True
    evenness: float = 0.01
    random_state: Any = None
    accelerator: str = "cpu"
    dtype: str = "float64"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the ensemble.

        Args:
            X: The inputs, shape (rows, inputs). A data frame's columns may also hold categories.
            y: The target, shape (rows,), or several, shape (rows, outputs). Each gets an ensemble.
            sample_weight: How precise each row is, such as its number of replications. Only the
                ratios matter, and a row of weight 0 is left out.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # an earlier fit may have had another number of outputs
        validate_data(self, X, y, skip_check_array=True)
        self.encoding_ = _encoding_of(X)
        x, targets = check_X_y(
            self._encoded(X),
            y,
            dtype=np.float64,
            multi_output=True,
            y_numeric=True,
            ensure_min_samples=2,
            estimator=self,
        )
        weights = _checked_weights(sample_weight, len(x))
        is_used = np.ones(len(x), bool) if weights is None else weights > 0
        self.unseen_ = _unseen_categories(self.encoding_, x[is_used])
        targets = np.asarray(targets, float).reshape(len(x), -1)
        if targets.shape[1] > 1:
            self.estimators_ = [clone(self).fit(x, column, weights) for column in targets.T]
            self.held_out_ = np.column_stack([each.held_out_ for each in self.estimators_])
            return self

        used_weights = None if weights is None else weights[is_used]
        self.held_out_ = np.full(len(x), np.nan)
        self.held_out_[is_used] = self._fit_one(x[is_used], targets[is_used, 0], used_weights)
        return self

    def _fit_one(self, x: np.ndarray, target: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Fit the ensemble to one target, and return the held-out prediction of each row."""
        evenness = check_number("evenness", self.evenness, 0, 1000)
        is_relative = error_for(self.error, target) == "relative"
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        if weights is not None:
            weights = weights / np.median(weights)
        sample, design_of = _merge_repeats(without_rounding(x), target, weights, is_relative)

        hardware = {"accelerator": self.accelerator, "dtype": self.dtype}
        members = Members(sample, seed, self.robust, hardware)
        # The data were checked before, and checking them again would slow the many small fits.
        with config_context(assume_finite=True, skip_parameter_validation=True):
            fitted = members.fit(self.boosting, is_relative)
        tested = sample.take(members.tested)
        self.blend_, blend_held_out, optimism = blended(
            fitted, tested.y, is_relative, evenness, tested.weights
        )
        by_design = np.full(len(sample.y), np.nan)
        by_design[members.tested] = blend_held_out
        held_out = by_design[design_of]

        inside = between_levels(self.blend_, sample.x)
        rows = np.flatnonzero(~np.isnan(held_out))
        if weights is not None:
            # The intervals are for a row of typical weight, so a lighter one counts less often.
            typical = np.average(weights[rows], weights=weights[rows])
            chances = weights[rows] / min(typical, np.sort(weights[rows])[-2])
            rows = rows[np.random.default_rng(seed).random(len(rows)) < chances]
        interval = ConformalInterval.learn(
            inside, x[rows], target[rows], held_out[rows], seed, is_relative, sample.x
        )
        self.interval_ = interval.widened(optimism)
        assert interval.trend is not None
        # A target that was never negative stays so, but a trend may leave the blend's own floor.
        self.model_ = Extrapolated(inside, interval.trend, floor=min(self.blend_.floor, 0))
        return held_out

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the predictions for `X`, of shape (rows,) or (rows, outputs).

        With `return_std`, return also the standard deviation of each one's error. It is half the
        width of the 68% interval, so a few large errors do not inflate it.
        """
        x = self._checked(X)
        predicted = _by_output([each.model_.predict(x) for each in self._of_outputs])
        if not return_std:
            return predicted
        low, high = self.predict_interval(X, _ONE_DEVIATION)
        return predicted, (high - low) / 2

    def predict_interval(
        self, X: ArrayLike, level: float = DEFAULT_LEVEL
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of central intervals that hold this share of the truths."""
        x = self._checked(X)
        share = check_share("level", level)
        novelty = x[:, self.unseen_].any(axis=1).astype(float)
        lows = []
        highs = []
        for each in self._of_outputs:
            band = each.interval_.predict(each.model_, x, share, novelty)
            lows.append(band.low.clip(each.model_.floor))
            highs.append(band.high)
        return _by_output(lows), _by_output(highs)

    @property
    def _of_outputs(self) -> list["AutoRegressor"]:
        return getattr(self, "estimators_", [self])

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "held_out_")
        if self.encoding_ is None:
            return validate_data(self, X, dtype=np.float64, reset=False)
        validate_data(self, X, reset=False, skip_check_array=True)
        return check_array(self._encoded(X), estimator=self)

    def _encoded(self, X: Any) -> Any:
        """Return a table with a column for each category, and any other input as it is."""
        if self.encoding_ is None:
            return X
        table = pd.DataFrame(X).set_axis(list(self.encoding_.categories), axis=1)
        for name, categories in self.encoding_.categories.items():
            if categories is None:
                continue
            if table[name].isna().any():
                raise InputError(f"the input {name!r} has a missing category")
            table[name] = table[name].astype(object).map(_label)
            unknown = set(table[name]) - set(categories)
            if unknown:
                raise InputError(
                    f"the model was not trained on {name} {min(unknown)!r}, only on "
                    f"{short_list(categories)}"
                )
        return self.encoding_.encode(table)


def _encoding_of(X: Any) -> Encoding | None:
    """Return the encoding of a data frame that has categories, or else `None`."""
    if not isinstance(X, pd.DataFrame):
        return None
    categories: dict[str, list[str] | None] = {}
    for name, column in X.items():
        has_words = pd.to_numeric(column, errors="coerce").count() < column.count()
        if column.dtype == "category":  # a fold of a cross-validation may lack one of them
            categories[name] = sorted(set(map(_label, column.cat.categories)))
        elif has_words:
            categories[name] = sorted(set(map(_label, column.dropna())))
        else:
            categories[name] = None
    return Encoding(categories) if any(categories.values()) else None


def _unseen_categories(encoding: Encoding | None, x: np.ndarray) -> np.ndarray:
    """Return the indices of the columns of `x` that stand for a category which no row has."""
    if encoding is None:
        return np.zeros(0, int)
    is_category = []
    for categories in encoding.categories.values():
        is_category += [False] if categories is None else [True] * len(categories)
    return np.flatnonzero(np.array(is_category) & ~x.any(axis=0))


def _label(category: Any) -> str:
    """Return a category as text, in which 2 and 2.0 are the same."""
    is_whole = isinstance(category, float) and category.is_integer()
    return str(int(category) if is_whole else category)


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight needs the shape ({rows},), not {weights.shape}")
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise InputError("sample_weight must be finite, and not negative")
    if not weights.any():
        raise InputError("every sample weight is zero")
    return weights


def _by_output(columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _merge_repeats(
    x: np.ndarray, target: np.ndarray, weights: np.ndarray | None, is_relative: bool
) -> tuple[Sample, np.ndarray]:
    """Return the distinct designs with their mean targets, and the index of each row's design.

    Without this, a model would be tested on a copy of one of its training rows.
    """
    designs, design_of, repeats = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    if len(designs) < 2:
        raise InputError("auto needs at least two different designs")
    values = np.log(target) if is_relative else target
    if weights is not None:
        repeats = np.bincount(design_of, weights)
        values = weights * values
    means = np.bincount(design_of, values) / repeats
    if is_relative:
        means = np.exp(means)
    return Sample(designs, means, repeats, is_weighted=weights is not None), design_of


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
        freeze_interval=attrgetter("interval_"),
    )
