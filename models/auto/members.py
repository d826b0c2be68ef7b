"""Fit the models that `auto` blends, and predict held-out rows with each of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from somebus_sim.models.auto.gaussian_process import fit_processes
from somebus_sim.models.saving.frozen import Frozen, Linear, Logarithmic
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees

PROCESS_ROWS = 2500  # the most designs that a Gaussian process is fitted to
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 5000
_NETWORK_ROWS, _NETWORK_WEIGHTS, _NETWORK_WORK = 100_000, 450, 6e11


@dataclass(frozen=True)
class Sample:
    """Training data in which repeated rows are merged. Each distinct row is called a design.

    Attributes:
        x: The designs, scaled to the unit cube, shape (designs, inputs).
        y: The mean target of each design, shape (designs,).
        repeats: The number of rows merged into each design, shape (designs,).
    """

    x: np.ndarray
    y: np.ndarray
    repeats: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        """Return the designs at the indices `rows`."""
        return Sample(self.x[rows], self.y[rows], self.repeats[rows])


Member = tuple[Frozen, np.ndarray]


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

    def fit(self, boosting: bool) -> list[Member]:
        """Return each fitted model, with its held-out predictions for the designs in `tested`."""
        members = self._plain_and_log(self._processes) + self._validated(self._sample, _linear)
        if boosting and len(self._order) >= 30:
            members += self._validated(self._sample, self._boosted)
        if self._is_large and self._sample.x.shape[1] <= _NETWORK_WEIGHTS // 4:
            members += self._plain_and_log(lambda sample: self._validated(sample, self._mfann))
        return members

    def _plain_and_log(self, fit: Callable[[Sample], list[Member]]) -> list[Member]:
        """Fit the target, and also its logarithm if it is non-negative and varies over twofold."""
        members, y = fit(self._sample), self._sample.y
        if y.min() >= 0 and y.max() > 2 * y.min():
            shift = 0.02 * np.median(y[y > 0])
            logs = np.log(y + shift)
            for inner, predicted in fit(replace(self._sample, y=logs)):
                form = Logarithmic(inner, shift, logs.max() + 10)
                members.append((form, form.restore(predicted)))
        return members

    def _processes(self, sample: Sample) -> list[Member]:
        generator = np.random.default_rng(self._seed)
        some = sample.take(self._training_rows[:PROCESS_ROWS]) if self._is_large else sample
        fits = fit_processes(some.x, some.y, some.repeats, generator, self._robust)
        if self._is_large:
            return [(f.predictor, f.predictor.predict(sample.x[self.tested])) for f in fits]
        return [(f.predictor, f.left_out) for f in fits]

    def _validated(self, sample: Sample, fit: Callable[[Sample], Frozen]) -> list[Member]:
        """Fit one model, and pair it with its held-out or cross-validated predictions."""
        if self._is_large:
            model = fit(sample.take(self._training_rows))
            return [(model, model.predict(sample.x[self.tested]).ravel())]
        predicted = np.empty(len(sample.y))
        for fold in np.array_split(self._order, min(5, len(predicted))):
            model = fit(sample.take(np.setdiff1d(self._order, fold)))
            predicted[fold] = model.predict(sample.x[fold])
        return [(fit(sample), predicted)]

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
        from somebus_sim.models.networks.regressors import MFANNRegressor
        from somebus_sim.models.threads import one_thread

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


def _linear(sample: Sample) -> Linear:
    if len(sample.y) < 3:
        return Linear(np.zeros(sample.x.shape[1]), sample.y.mean())
    ridge = RidgeCV(np.geomspace(1e-8, 100, 21)).fit(sample.x, sample.y)
    return Linear(ridge.coef_, ridge.intercept_)
