"""Fit the models that `auto` blends, and predict held-out rows with each of them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.tree import ExtraTreeRegressor

from somebus_sim.models.auto import processes
from somebus_sim.models.auto.warping import learn_warp
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.saving.frozen import Frozen, Linear
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.transforms import Logarithmic, Reciprocal, Warped
from somebus_sim.models.saving.trees import Trees

PROCESS_ROWS = 2500  # the most designs that a Gaussian process is fitted to
_ROWS_AN_INPUT = 6  # with fewer, the length scales overfit
_TREES, _FEWEST_FOR_TREES, _FEWEST_FOR_BOOSTING = 100, 10, 300
_OPTIMISM = 3.0
_RECIPROCAL_RANGE = 1000  # over a wider range, the reciprocal loses the large values
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 5000
_NETWORK_ROWS, _NETWORK_WEIGHTS, _NETWORK_WORK = 100_000, 450, 6e11


@dataclass(frozen=True)
class Sample:
    """Training data in which repeated rows are merged. Each distinct row is called a design.

    Attributes:
        x: The designs, shape (designs, inputs).
        y: The mean target of each design, shape (designs,).
        repeats: The number of rows merged into each design, shape (designs,).
    """

    x: np.ndarray
    y: np.ndarray
    repeats: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        """Return the designs at the indices `rows`."""
        return Sample(self.x[rows], self.y[rows], self.repeats[rows])

    def observations(self) -> Observations:
        """Return the sample as a Gaussian process takes it."""
        return Observations.of(self.x, self.y, 1 / self.repeats)


class Member(NamedTuple):
    """A fitted model, and its predictions for the designs that are `Members.tested`.

    `optimism` is how much larger its errors will be on new designs than on these.
    """

    model: Frozen
    held_out: np.ndarray
    optimism: float = 1.0


@dataclass(frozen=True)
class _View:
    """The sample with its inputs and its target on other scales, and the way back."""

    sample: Sample
    warp: Warped
    wrap: Callable[[Frozen], Logarithmic | Reciprocal | None]

    def restored(self, member: Member) -> Member:
        model = replace(self.warp, inner=member.model)
        if (form := self.wrap(model)) is None:
            return member._replace(model=model)
        return Member(form, form.restore(member.held_out), member.optimism)


class Members:
    """Fits the candidate members of a blend to one sample.

    A sample of up to `PROCESS_ROWS` designs is cross-validated. A larger one has a single set of
    designs held out.

    Attributes:
        tested: The indices of the designs that get held-out predictions.
    """

    def __init__(self, sample: Sample, seed: int, robust: bool, network: dict[str, Any]) -> None:
        self._sample, self._seed, self._robust, self._network = sample, seed, robust, network
        self._order = np.random.default_rng(seed).permutation(count := len(sample.x))
        self._is_large = count > PROCESS_ROWS
        held_out = min(round(_HELD_OUT_SHARE * count), _MOST_HELD_OUT)
        self.tested = self._order[:held_out] if self._is_large else np.arange(count)
        self._training_rows = self._order[held_out:]  # used only for a large table

    def fit(self, trees: bool, is_relative: bool) -> list[Member]:
        """Fit every kind of model to the scale whose error matters, and some to other scales."""
        y, inputs = self._sample.y, self._sample.x.shape[1]
        scales: list[Callable[[np.ndarray], Scaled]] = [_as_it_is]
        if is_relative or (y.min() >= 0 and y.max() > 2 * y.min()):
            scales.insert(
                int(not is_relative),
                partial(_logarithm, shift=0.0 if is_relative else 0.02 * np.median(y[y > 0])),
            )
        # A latency near saturation is the reciprocal of something smooth.
        if is_relative and y.max() < _RECIPROCAL_RANGE * y.min():
            scales.append(_reciprocal)
        views = [self._view(scale) for scale in scales]
        members = [[view.restored(each) for each in self._processes(view.sample)] for view in views]
        # The costlier models go to the scale on which the first process did best.
        held_out, actual = np.array([own[-1].held_out for own in members]), y[self.tested]
        errors = (
            np.log(held_out.clip(actual.min() / 1000) / actual)
            if is_relative
            else held_out - actual
        )
        best, first = views[abs(errors).mean(axis=1).argmin()], views[0]
        found = [view.restored(self._validated(view.sample, _linear)) for view in views]
        if not self._is_large and len(y) >= _ROWS_AN_INPUT * inputs:
            generator = np.random.default_rng(self._seed)
            for fit in (processes.fit_anova, processes.fit_projected):
                fitted = fit(best.sample.observations(), generator)
                found.append(best.restored(Member(fitted.model, fitted.left_out)))
        if trees and not self._is_large and len(y) >= _FEWEST_FOR_TREES:
            found.append(first.restored(self._forest(first.sample)))
        if trees and (self._is_large or len(y) >= _FEWEST_FOR_BOOSTING):
            found.append(first.restored(self._validated(first.sample, self._boosted)))
        if self._is_large and inputs <= _NETWORK_WEIGHTS // 4:
            found += [
                view.restored(self._validated(view.sample, self._mfann)) for view in views[:2]
            ]
        return [*itertools.chain(*members), *found]

    def _view(self, scale: Callable[[np.ndarray], "Scaled"]) -> _View:
        (values, wrap), x = scale(self._sample.y), self._sample.x
        known = self._training_rows if self._is_large else self._order
        warp = learn_warp(x[known], values[known], np.random.default_rng(self._seed))
        return _View(Sample(warp.apply(x), values, self._sample.repeats), warp, wrap)

    def _processes(self, sample: Sample) -> list[Member]:
        generator = np.random.default_rng(self._seed)
        if self._is_large:
            some = sample.take(self._training_rows[:PROCESS_ROWS])
            fits = processes.fit_main(some.observations(), generator, self._robust)
            return [Member(f.model, f.model.predict(sample.x[self.tested])) for f in fits]
        rows, inputs = sample.x.shape
        if rows < _ROWS_AN_INPUT * inputs:
            fitted = processes.fit_main_by_folds(sample.observations(), generator)
            return [Member(fitted.model, fitted.left_out)]
        fits = processes.fit_main(sample.observations(), generator, self._robust)
        # Their hyperparameters have seen the rows that are left out.
        return [Member(f.model, f.left_out, 1 + _OPTIMISM * inputs / rows) for f in fits]

    def _validated(self, sample: Sample, fit: Callable[[Sample], Frozen]) -> Member:
        """Fit one model, and pair it with its held-out or cross-validated predictions."""
        if self._is_large:
            model = fit(sample.take(self._training_rows))
            return Member(model, model.predict(sample.x[self.tested]).ravel())
        predicted = np.empty(len(sample.y))
        for fold in np.array_split(self._order, min(5, len(predicted))):
            model = fit(sample.take(np.setdiff1d(self._order, fold)))
            predicted[fold] = model.predict(sample.x[fold])
        return Member(fit(sample), predicted)

    def _forest(self, sample: Sample) -> Member:
        """Grow extremely randomized trees, each of which leaves out a tenth of the designs."""
        generator, random = np.random.default_rng(self._seed), np.random.RandomState(self._seed)
        x, mean, scale = sample.x.astype(np.float32), sample.y.mean(), sample.y.std() or 1.0
        y, sums, trees = (sample.y - mean) / scale, np.zeros(len(x)), []
        for _ in range(_TREES // 10):
            for fold in np.array_split(generator.permutation(len(x)), 10):
                tree = ExtraTreeRegressor(
                    max_features=None, min_samples_leaf=1 + len(x) // 600, random_state=random
                )
                trees.append(tree.fit(np.delete(x, fold, 0), np.delete(y, fold), check_input=False))
                sums[fold] += tree.predict(x[fold], check_input=False)
        return Member(Trees.summing(trees, scale / _TREES, mean), mean + scale * sums * 10 / _TREES)

    def _boosted(self, sample: Sample) -> Trees:
        boosted = HistGradientBoostingRegressor(
            max_iter=600 if self._is_large else 100,
            max_leaf_nodes=31 if self._is_large else 12,
            min_samples_leaf=int(np.clip(len(sample.y) // 80, 4, 20)),
            early_stopping=self._is_large,
            n_iter_no_change=20,
            random_state=self._seed,
        )
        # Standardize the target, because scikit-learn's tolerances are absolute.
        mean, scale = sample.y.mean(), sample.y.std() or 1.0
        trees = Trees.of(boosted.fit(sample.x, (sample.y - mean) / scale))
        values = np.where(trees.feature < 0, trees.value * scale, trees.value)
        return replace(trees, value=values, intercept=trees.intercept * scale + mean)

    def _mfann(self, sample: Sample) -> FrozenNetwork:
        from somebus_sim.models.hardware import one_thread
        from somebus_sim.models.neural.regressors.mfann import MFANNRegressor

        x, y = sample.x[:_NETWORK_ROWS], sample.y[:_NETWORK_ROWS]
        network = MFANNRegressor(
            min(_NETWORK_WEIGHTS // (x.shape[1] + 2), 40),
            max_epochs=min(int(_NETWORK_WORK / (len(x) * _NETWORK_WEIGHTS**2)), 200),
            validation_fraction=0.1,
            random_state=self._seed,
            **self._network,
        )
        with one_thread():
            return network.fit(x, y).freeze()


# A scale returns the values to fit, and a function that wraps a model of them if it needs that.
Scaled = tuple[np.ndarray, Callable[[Frozen], Logarithmic | Reciprocal | None]]


def _as_it_is(y: np.ndarray) -> Scaled:
    return y, lambda _: None


def _logarithm(y: np.ndarray, shift: float) -> Scaled:
    logs = np.log(y + shift)
    return logs, lambda inner: Logarithmic(inner, shift, logs.max() + 10)


def _reciprocal(y: np.ndarray) -> Scaled:
    return 1 / y, lambda inner: Reciprocal(inner, 1 / (1.5 * y.max()), 2 / y.min())


def _linear(sample: Sample) -> Linear:
    if len(sample.y) < 3:
        return Linear(np.zeros(sample.x.shape[1]), sample.y.mean())
    ridge = RidgeCV(np.geomspace(1e-8, 100, 11)).fit(sample.x, sample.y)
    return Linear(ridge.coef_, ridge.intercept_)
